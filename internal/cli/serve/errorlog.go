package serve

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millrace/millrace/internal/show"
)

const (
	linesPerMinute = 10
	widestLine     = 1000
)

// ErrorLog is a logger that writes only errors, each as one safe line. Within a minute it
// repeats no line, and writes at most linesPerMinute. It is safe for concurrent use.
type ErrorLog struct {
	watermill.NopLogger
	out io.Writer

	mu sync.Mutex
	// seen has the lines of the minute that began at since.
	seen  []string
	since time.Time
}

// NewErrorLog returns an ErrorLog that writes to out.
func NewErrorLog(out io.Writer) *ErrorLog { return &ErrorLog{out: out} }

func (l *ErrorLog) Error(text string, err error, _ watermill.LogFields) {
	if err != nil {
		text += ": " + err.Error()
	}
	l.add(text)
}

// With returns the same log, which shows no fields.
func (l *ErrorLog) With(watermill.LogFields) watermill.LoggerAdapter { return l }

// Write takes one entry of a log.Logger.
func (l *ErrorLog) Write(entry []byte) (int, error) {
	l.add(strings.TrimSpace(string(entry)))
	return len(entry), nil
}

func (l *ErrorLog) add(text string) {
	line, now := show.Cell(text, widestLine), time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.since) >= time.Minute {
		l.seen, l.since = nil, now
	}
	if len(l.seen) > linesPerMinute || slices.Contains(l.seen, line) {
		return
	}
	l.seen = append(l.seen, line)
	if len(l.seen) > linesPerMinute {
		line = "more errors follow, and are left out for up to a minute"
	}
	_, _ = fmt.Fprintf(l.out, "%s warning: %s\n", now.Format(time.DateTime), line)
}
