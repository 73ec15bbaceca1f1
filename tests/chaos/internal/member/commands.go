package member

import (
	"encoding/json"
	"io"
	"log"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/tests/chaos/internal/history"
)

// Command is one line of a member's input, in JSON. One of its fields is set.
type Command struct {
	// LingerUntil makes the next message take until then, unless its context is cancelled.
	LingerUntil history.Time `json:",omitempty"`

	// Hang makes each run of one record take until a given time, unless its context is cancelled.
	Hang *Hang `json:",omitempty"`

	// Restart is answered with a line of output, once the handler runs again.
	Restart *Restart `json:",omitempty"`

	// Impose puts the member under a condition, from now to its Until.
	Impose *history.Condition `json:",omitempty"`
}

// Hang is a record that is stuck for a while.
type Hang struct {
	history.Place
	Until history.Time
}

// Restart asks a member to stop one handler, and to start it again after a pause.
type Restart struct {
	Handler int
	Pause   time.Duration
}

// commands hands the driver's commands to those who carry them out.
type commands struct {
	lingers    chan history.Time
	pauses     []chan time.Duration // by handler
	conditions chan history.Condition
	hang       *atomic.Pointer[Hang] // holds the latest, or nil
}

func newCommands(handlers int) commands {
	c := commands{lingers: make(chan history.Time, 1), conditions: make(chan history.Condition), hang: &atomic.Pointer[Hang]{}}
	for range handlers {
		c.pauses = append(c.pauses, make(chan time.Duration, 1)) // the driver asks for one restart at a time
	}
	return c
}

// read ends the process when the input closes, so that no member outlives the driver.
func (c commands) read(input io.Reader) {
	for lines := json.NewDecoder(input); ; {
		var command Command
		if err := lines.Decode(&command); err != nil {
			log.Fatalf("the driver is gone: %v", err)
		}
		if restart := command.Restart; restart != nil {
			c.pauses[restart.Handler] <- restart.Pause
			continue
		}
		if command.Hang != nil {
			c.hang.Store(command.Hang)
			continue
		}
		if command.Impose != nil {
			c.conditions <- *command.Impose
			continue
		}
		select {
		case c.lingers <- command.LingerUntil:
		default: // no message has come since the last
		}
	}
}
