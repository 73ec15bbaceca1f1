package browser

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
)

// watcher collects what no page of the console may do. Chromium logs a breach of the Content-Security-Policy as an error.
type watcher struct {
	home string

	mu       sync.Mutex
	expected []string
	faults   []string
}

// expectStatus lets the console answer with an error's status, which Chromium logs as a failure to load.
func (b tab) expectStatus(status int) {
	b.watcher.mu.Lock()
	defer b.watcher.mu.Unlock()
	b.watcher.expected = append(b.watcher.expected, fmt.Sprintf("the server responded with a status of %d ", status))
}

func (w *watcher) note(event any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		// Chromium draws the icons of its own date fields from data addresses.
		if address := e.Request.URL; address != w.home && !strings.HasPrefix(address, w.home+"?") && !strings.HasPrefix(address, "data:") {
			w.faults = append(w.faults, "a request for "+address)
		}
	case *log.EventEntryAdded:
		expected := e.Entry.Source == log.EntrySourceNetwork && !strings.Contains(e.Entry.URL, "?asset=") &&
			slices.ContainsFunc(w.expected, func(text string) bool { return strings.Contains(e.Entry.Text, text) })
		if !expected && (e.Entry.Level == log.EntryLevelError || e.Entry.Level == log.EntryLevelWarning) {
			w.faults = append(w.faults, e.Entry.Text+" at "+e.Entry.URL)
		}
	case *runtime.EventConsoleAPICalled:
		w.faults = append(w.faults, "a call of console."+string(e.Type))
	case *runtime.EventExceptionThrown:
		w.faults = append(w.faults, fmt.Sprintf("an exception: %s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *page.EventJavascriptDialogOpening:
		w.faults = append(w.faults, "a dialog: "+e.Message)
	}
}

// take returns the faults since it was last called.
func (w *watcher) take() (faults []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	faults, w.faults = w.faults, nil
	return faults
}
