package actions

import (
	"embed"
	"slices"
	"time"

	"github.com/millrace/millrace/console/internal/web"
)

//go:embed *.html
var templates embed.FS

const (
	section = "Activity"
	// moment is how long a form waits for its action, so that a quick one shows as done at once.
	moment = 500 * time.Millisecond
)

type actionView struct {
	Action
	Repeated bool // says that the form which led here came too late to do anything
}

// Register adds the pages on which actions are confirmed, watched and stopped.
func (d *Desk) Register(site *web.Site) {
	one, all := web.NewPage[actionView](templates, "action.html", "state.html"), web.NewPage[[]Action](templates, "activity.html", "state.html")
	site.Menu(section, web.URL("activity"))
	site.View("action", func(r *web.Request) error {
		a, err := d.copyOf(r.Param("id"))
		if err != nil {
			return err
		}
		if a.PlainBackURL != "" && !r.User.SeePayloads {
			a.Back.URL = a.PlainBackURL
		}
		frame := web.Frame{Title: a.Title, Section: section, Trail: []web.Link{a.Back}, Waiting: a.State == Running}
		return one.Render(r, frame, actionView{a, r.Param("late") == "true"})
	})
	site.View("activity", func(r *web.Request) error {
		return all.Render(r, web.Frame{Title: section, Section: section, Refresh: 3 * time.Second}, d.confirmed())
	})
	site.Change("confirm", web.LargestForm, func(r *web.Request) error {
		done, fresh, err := d.start(r.Param("id"), r.User.Name, r.Field("reason"))
		return follow(r, done, fresh, err)
	})
	site.Change("stop", web.LargestForm, func(r *web.Request) error {
		done, fresh, err := d.stop(r.Param("id"), r.User.Name)
		return follow(r, done, fresh, err)
	})
}

// follow sends the browser to the action's page.
func follow(r *web.Request, done <-chan struct{}, fresh bool, err error) error {
	if err != nil {
		return err
	}
	if !fresh {
		return r.Redirect(web.URL("action", "id", r.Param("id"), "late", "true"))
	}
	select {
	case <-done:
	case <-time.After(moment):
	case <-r.Context().Done():
	}
	return r.Redirect(web.URL("action", "id", r.Param("id")))
}

func (d *Desk) copyOf(id string) (Action, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a, err := d.find(id)
	if err != nil {
		return Action{}, err
	}
	return *a, nil
}

// confirmed returns copies of the actions that run or have run, newest first.
func (d *Desk) confirmed() (all []Action) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, a := range d.actions {
		if a.State != Proposed {
			all = append(all, *a)
		}
	}
	slices.SortFunc(all, func(a, b Action) int { return b.Began.Compare(a.Began) })
	return all
}
