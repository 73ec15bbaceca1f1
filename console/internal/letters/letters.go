// Package letters is the console's pages for dead-letter queues.
package letters

import (
	"context"
	"embed"
	"slices"
	"time"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/cache"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/show"
	"github.com/millrace/millrace/internal/tasks"
)

//go:embed *.html
var templates embed.FS

const (
	title = "Dead letters"

	// These many scans of whole queues, searches, reads of single records and exports run at once.
	mostScans, mostSearches, mostReads, mostExports = 2, 2, 4, 2
	// These many searches and records are kept for each queue.
	keptSearches, keptRecords = 8, 32

	freshFor = 5 * time.Second
)

// Section is the pages of all queues.
type Section struct {
	desk     *actions.Desk
	codec    dlq.Codec // may be nil
	queues   []*queue
	searches chan struct{} // has a slot for each search, and each plan to prune, that may run
	exports  chan struct{}
	glance   web.Page[[]queueGlance]
}

// queue is a dead-letter queue, and what has been read of it.
type queue struct {
	*dlq.Queue
	name     string
	index    *cache.Cache[struct{}, *index]
	history  *cache.Cache[struct{}, []action]
	searches *cache.Cache[search, map[dlq.ID]bool]
	records  *cache.Cache[dlq.ID, show.Entry]
	claims   claims
}

// New returns the section. It reads nothing until a page asks.
func New(work *tasks.Group, desk *actions.Desk, queues []*dlq.Queue, codec dlq.Codec) *Section {
	s := &Section{
		desk: desk, codec: codec, searches: make(chan struct{}, mostSearches), exports: make(chan struct{}, mostExports),
		glance: web.NewPage[[]queueGlance](templates, "glance.html"),
	}
	scans, reads := make(chan struct{}, mostScans), make(chan struct{}, mostReads)
	for _, q := range queues {
		s.queues = append(s.queues, &queue{
			Queue: q, name: q.Totals().Topic,
			index: cache.New(work, cache.Options{FreshFor: freshFor, Keys: 1, Slots: scans},
				func(ctx context.Context, _ struct{}, _ *index) (*index, error) { return readIndex(ctx, q, codec) }),
			history: cache.New(work, cache.Options{FreshFor: freshFor, Keys: 1, Slots: scans},
				func(ctx context.Context, _ struct{}, _ []action) ([]action, error) { return readHistory(ctx, q) }),
			searches: cache.New(work, cache.Options{FreshFor: 2 * freshFor, Keys: keptSearches, Slots: s.searches},
				func(ctx context.Context, wanted search, _ map[dlq.ID]bool) (map[dlq.ID]bool, error) {
					return wanted.run(ctx, q)
				}),
			records: cache.New(work, cache.Options{FreshFor: 2 * freshFor, Keys: keptRecords, Slots: reads},
				func(ctx context.Context, id dlq.ID, _ show.Entry) (show.Entry, error) {
					return readRecord(ctx, q, codec, id)
				}),
		})
	}
	return s
}

// Register adds the pages and the changes.
func (s *Section) Register(site *web.Site) {
	site.Menu(title, web.URL("queues"))
	site.View("queues", s.queuesPage())
	for name, h := range map[string]handler{
		"causes": causesPage(), "entries": entriesPage(), "entry": entryPage(), "edit": editPage(), "history": historyPage(),
		"payload": downloadPayload, "export": s.export,
	} {
		site.View(name, s.on(h))
	}
	for name, h := range map[string]handler{"replay": s.proposeReplay, "republish": s.proposeRepublish, "ignore": s.proposeIgnore, "prune": s.proposePrune} {
		site.Change(name, web.LargestForm, s.on(h))
	}
	site.Change("edit", web.LargestPayload, s.on(s.proposeEdit))
}

// handler answers a request about one queue.
type handler func(*web.Request, *queue) error

func (s *Section) on(h handler) web.Handler {
	return func(r *web.Request) error {
		i := slices.IndexFunc(s.queues, func(q *queue) bool { return q.name == r.Param("queue") })
		if i < 0 {
			return web.NotFound("This console has no such queue. The page of dead letters lists those that it has.")
		}
		return h(r, s.queues[i])
	}
}

// url returns the address of one of the queue's views.
func (q *queue) url(view string, pairs ...string) string {
	return web.URL(view, append([]string{"queue", q.name}, pairs...)...)
}

// frame is that of the queue's own pages, which have its tabs.
func (q *queue) frame() web.Frame {
	return web.Frame{Title: q.name, Section: title, Trail: []web.Link{{Text: title, URL: web.URL("queues")}}, Refresh: freshFor}
}

// changed makes the next pages read the queue again.
func (q *queue) changed() {
	q.index.Expire()
	q.history.Expire()
	q.searches.Expire()
	q.records.Expire()
}

// unready answers a request whose data is not there: with the error, or with a page that waits.
func (q *queue) unready(r *web.Request, frame web.Frame, source web.Source) error {
	if source.Err != nil {
		return source.Err
	}
	return r.Loading(frame, q.name)
}

// tabs is what the template "tabs" draws.
type tabs struct{ Queue, Current string }
