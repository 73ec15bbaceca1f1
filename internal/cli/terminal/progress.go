package terminal

import (
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
)

// BarWidth lets a table with a bar fit 80 columns.
const BarWidth = 18

// Progress is a bar on a terminal, and nothing anywhere else. One that cannot be drawn is no reason to stop.
type Progress struct{ bar *progressbar.ProgressBar }

// NewProgress must be followed by End.
func NewProgress(status io.Writer, label string, total int) Progress {
	return Progress{newBar(status, label, total, progressbar.OptionShowCount(), progressbar.OptionSetRenderBlankState(true))}
}

func newBar(status io.Writer, label string, total int, more ...progressbar.Option) *progressbar.ProgressBar {
	if !IsTerminal(status) {
		status = io.Discard
	}
	return progressbar.NewOptions(total, append(more,
		progressbar.OptionSetWriter(status),
		progressbar.OptionSetDescription(label),
		progressbar.OptionSetWidth(BarWidth),
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetSpinnerChangeInterval(0), // or it starts a goroutine
		progressbar.OptionThrottle(50*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)...)
}

// Step counts one more.
func (p Progress) Step() { _ = p.bar.Add(1) }

// Set says how many are done.
func (p Progress) Set(n int) { _ = p.bar.Set(n) }

// End clears the bar.
func (p Progress) End() { _ = p.bar.Finish() }

// Spin shows a spinner while work of unknown length runs, unless it is quick.
func Spin[T any](status io.Writer, label string, work func() (T, error)) (T, error) {
	var spinning sync.WaitGroup
	done := make(chan struct{})
	defer spinning.Wait()
	defer close(done)
	spinning.Go(func() {
		var spinner Progress
		for wait := 300 * time.Millisecond; ; wait = 100 * time.Millisecond {
			select {
			case <-done:
				return
			case <-time.After(wait):
			}
			if spinner.bar == nil {
				spinner.bar = newBar(status, label, -1)
				defer spinner.End()
			}
			spinner.Step()
		}
	})
	return work()
}
