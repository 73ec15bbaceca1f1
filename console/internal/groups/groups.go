// Package groups is the console's section on consumer groups: their state, and the changes that steer them.
package groups

import (
	"context"
	"embed"
	"sync"
	"time"

	"github.com/millrace/millrace/console/internal/actions"
	"github.com/millrace/millrace/console/internal/cache"
	"github.com/millrace/millrace/console/internal/web"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/tasks"
)

//go:embed *.html
var templates embed.FS

const (
	menu = "Groups"

	// A group is read about as often as its members report. The list asks about every group, so it is kept longer.
	groupFreshFor, listFreshFor = 2 * time.Second, 5 * time.Second
	refreshEvery                = 3 * time.Second

	pageSize     = 50  // is for groups, and for partitions
	mostKept     = 100 // is for the groups whose readings are kept
	mostReadings = 4   // is for the groups that are read at once
	mostPlans    = 4   // is for the proposals that are worked out at once
)

// Section is the pages and the changes of one control topic's groups.
type Section struct {
	client *control.Client
	desk   *actions.Desk

	list   *cache.Cache[struct{}, []control.Group]
	groups *cache.Cache[string, *snapshot]

	planning chan struct{} // has an element for each proposal that is being worked out
	ordering sync.Map      // has, by group, a chan struct{} that is closed when the order under way has been given

	listPage  web.Page[listView]
	groupPage web.Page[groupView]
	formPage  web.Page[formView]
}

// New returns the section. Its readings run in the task group.
func New(work *tasks.Group, desk *actions.Desk, client *control.Client) *Section {
	readList := func(ctx context.Context, _ struct{}, _ []control.Group) ([]control.Group, error) {
		return client.List(ctx)
	}
	readGroup := func(ctx context.Context, name string, last *snapshot) (*snapshot, error) {
		status, err := client.Status(ctx, name)
		if err != nil {
			return nil, err
		}
		return newSnapshot(status, last, time.Now()), nil
	}
	return &Section{
		client: client, desk: desk, planning: make(chan struct{}, mostPlans),
		list:      cache.New(work, cache.Options{FreshFor: listFreshFor, Keys: 1, Slots: make(chan struct{}, 1)}, readList),
		groups:    cache.New(work, cache.Options{FreshFor: groupFreshFor, Keys: mostKept, Slots: make(chan struct{}, mostReadings)}, readGroup),
		listPage:  web.NewPage[listView](templates, "list.html", "badges.html"),
		groupPage: web.NewPage[groupView](templates, "group.html", "badges.html"),
		formPage:  web.NewPage[formView](templates, "forms.html"),
	}
}

// Register adds the pages and the changes.
func (s *Section) Register(site *web.Site) {
	site.Menu(menu, web.URL("groups"))
	site.View("groups", s.showList)
	site.View("group", s.showGroup)
	site.View("steer", s.showForm)
	site.Change("pause", web.LargestForm, s.proposing(s.planPause))
	site.Change("resume", web.LargestForm, s.proposing(s.planResume))
	site.Change("limit", web.LargestForm, s.proposing(s.planLimit))
	site.Change("skip", web.LargestForm, s.proposing(s.planSkip))
	site.Change("rewind", web.LargestForm, s.proposing(s.planRewind))
}

func groupLink(name string) web.Link {
	return web.Link{Text: name, URL: web.URL("group", "name", name)}
}

var listLink = web.Link{Text: menu, URL: web.URL("groups")}
