package history

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
)

const extension = ".jsonl"

// Writer appends to one process's file. It is safe for concurrent use.
type Writer struct {
	mu   sync.Mutex
	file *os.File
	err  error // the first; nothing is written after it
}

// Create starts a file that must not exist yet.
func Create(dir, name string) (*Writer, error) {
	file, err := os.OpenFile(filepath.Join(dir, name+extension), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	return &Writer{file: file}, nil
}

// Add writes one line, unbuffered: once it has returned, SIGKILL cannot lose the events.
func (w *Writer) Add(events History) error {
	line, err := json.Marshal(events)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		_, w.err = w.file.Write(append(line, '\n'))
	}
	return w.err
}

// Close also reports a write that failed.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return errors.Join(w.err, w.file.Close())
}

// Load adds up the files of a scenario. A last line without its newline was torn by a kill, and is left out.
func Load(dir string) (*History, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	all := &History{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != extension {
			continue
		}
		if err := all.read(filepath.Join(dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	if all.Scenario.Name == "" {
		return nil, fmt.Errorf("%s holds no history", dir)
	}
	return all, nil
}

func (h *History) read(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewReader(file)
	for n := 1; ; n++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		var events History
		if err := cmp.Or(err, json.Unmarshal(line, &events)); err != nil {
			return fmt.Errorf("%s:%d: %w", path, n, err)
		}
		h.add(&events)
	}
}

func (h *History) add(more *History) {
	h.Scenario = cmp.Or(h.Scenario, more.Scenario)
	h.Deliveries = append(h.Deliveries, more.Deliveries...)
	h.Claims = append(h.Claims, more.Claims...)
	h.Releases = append(h.Releases, more.Releases...)
	h.Restarts = append(h.Restarts, more.Restarts...)
	h.Conditions = append(h.Conditions, more.Conditions...)
	h.Calls = append(h.Calls, more.Calls...)
	h.TopicIDs = append(h.TopicIDs, more.TopicIDs...)
	h.Instances = append(h.Instances, more.Instances...)
	h.Changes = append(h.Changes, more.Changes...)
	h.Publishes = append(h.Publishes, more.Publishes...)
	h.Faults = append(h.Faults, more.Faults...)
	h.Exits = append(h.Exits, more.Exits...)
	h.Requests = append(h.Requests, more.Requests...)
	h.Ignores = append(h.Ignores, more.Ignores...)
	h.Starts = append(h.Starts, more.Starts...)
	h.Directives = append(h.Directives, more.Directives...)
	h.Asks = append(h.Asks, more.Asks...)
	h.Answers = append(h.Answers, more.Answers...)
	h.Looks = append(h.Looks, more.Looks...)
	h.Records = append(h.Records, more.Records...)
	h.Letters = append(h.Letters, more.Letters...)
	h.Outputs = append(h.Outputs, more.Outputs...)
	h.Ends = append(h.Ends, more.Ends...)
	h.Commits = append(h.Commits, more.Commits...)
	h.Generations = append(h.Generations, more.Generations...)
}
