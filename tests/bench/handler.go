package main

import (
	"encoding/binary"
	"errors"
	"time"
)

// handler is what a workload does with a message, or with a whole batch.
type handler struct {
	sleep     time.Duration
	uniform   bool // the sleep is spread evenly from 0 to that
	failOneIn uint64
}

var errFailed = errors.New("fails once")

// A payload begins with its number, and the time of its writing.
func stamp(payload []byte, number int) {
	binary.BigEndian.PutUint64(payload, uint64(number))
	binary.BigEndian.PutUint64(payload[8:], uint64(time.Now().UnixNano()))
}

func numberOf(payload []byte) uint64 { return binary.BigEndian.Uint64(payload) }

func ageOf(payload []byte) time.Duration {
	return time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(payload[8:]))))
}

// luckOf is the same for every contender, and unrelated to the key.
func luckOf(payload []byte) uint64 {
	x := (numberOf(payload) + 1) * 0x9e3779b97f4a7c15
	x ^= x >> 29
	return x * 0xbf58476d1ce4e5b9 >> 32
}

func (p *pass) wait(payload []byte) {
	sleep := p.handler.sleep
	if sleep == 0 {
		return
	}
	if p.handler.uniform {
		sleep = time.Duration(luckOf(payload) % uint64(sleep))
	}
	began := time.Now()
	time.Sleep(sleep)
	p.slept.Add(int64(time.Since(began)))
}

// handle runs the handler on one message, and counts it if it succeeds.
func (p *pass) handle(payload []byte) error {
	p.begin()
	p.wait(payload)
	first, err := p.try(payload)
	if first {
		p.count(1)
	}
	return err
}

// try reports whether this is the message's first success: after a nack, Batch repeats some.
func (p *pass) try(payload []byte) (first bool, err error) {
	if p.pace > 0 {
		p.note(ageOf(payload))
	}
	if p.handler.failOneIn == 0 {
		return true, nil
	}
	tries := p.tries[numberOf(payload)].Add(1)
	if luckOf(payload)%p.handler.failOneIn == 0 {
		if tries--; tries == 0 {
			return false, errFailed
		}
	}
	return tries == 1, nil
}

// plain reports whether a message needs nothing but to be counted.
func (p *pass) plain() bool { return p.handler == handler{} && p.pace == 0 }
