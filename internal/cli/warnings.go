package cli

import (
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/spf13/cobra"
)

// warnings is a logger that keeps the queue's errors until they can be shown, each once. It is safe for concurrent use.
type warnings struct {
	watermill.NopLogger
	mu    sync.Mutex
	all   []string
	shown int
}

func (w *warnings) Error(text string, err error, _ watermill.LogFields) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if line := fmt.Sprintf("%s: %v", text, err); !slices.Contains(w.all, line) {
		w.all = append(w.all, line)
	}
}

func (w *warnings) With(watermill.LogFields) watermill.LoggerAdapter { return w }

func (w *warnings) show(cmd *cobra.Command) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; w.shown < len(w.all); w.shown++ {
		note(cmd, "warning: %s", w.all[w.shown])
	}
}
