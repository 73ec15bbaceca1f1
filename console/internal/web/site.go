// Package web is what all pages of the console share: routes, rights, limits, the layout and the assets.
//
// A view is GET ?view=NAME, and a change is POST ?do=NAME. The path is never read, so any prefix works.
package web

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"

	"github.com/millrace/millrace/internal/tasks"
)

// The limits of a request, in bytes. A form that may hold a payload has room for 1 MiB of it, even if each byte is percent-encoded.
const (
	LargestQuery   = 8 << 10
	LargestForm    = 64 << 10
	LargestPayload = 4 << 20
)

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// User is console.User. In a Request, Act is false if the console is read-only.
type User struct {
	Name                  string
	See, SeePayloads, Act bool
}

// Handler answers a request, or returns an error before it has written anything. A *Problem chooses the status.
type Handler func(*Request) error

type change struct {
	handle  Handler
	largest int64
}

// Site routes requests. Register everything before the first request.
type Site struct {
	tasks        *tasks.Group
	allowChanges bool
	identify     func(*http.Request) User
	origins      *http.CrossOriginProtection

	views   map[string]Handler
	changes map[string]change
	menu    []Link
}

// NewSite returns a Site that refuses requests once the task group has ended.
func NewSite(work *tasks.Group, allowChanges bool, identify func(*http.Request) User) *Site {
	return &Site{
		tasks: work, allowChanges: allowChanges, identify: identify, origins: http.NewCrossOriginProtection(),
		views: map[string]Handler{}, changes: map[string]change{},
	}
}

// View registers a page, which must change nothing. The empty name is the first page.
func (s *Site) View(name string, h Handler) { s.views[name] = h }

// Change registers a form's target. It is reached only from the console's own origin, by a user who may act, with a body of at most largest bytes.
func (s *Site) Change(name string, largest int64, h Handler) { s.changes[name] = change{h, largest} }

// Menu adds a link to every page's header.
func (s *Site) Menu(text, url string) { s.menu = append(s.menu, Link{text, url}) }

func (s *Site) ServeHTTP(w http.ResponseWriter, hr *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	ctx, cancel := s.tasks.Bind(hr.Context())
	defer cancel()
	r := &Request{Request: hr.WithContext(ctx), W: w, User: s.identify(hr), site: s}
	r.User.Act = r.User.Act && s.allowChanges && r.User.Name != ""
	if err := s.route(r); err != nil {
		r.fail(err)
	}
}

func (s *Site) route(r *Request) error {
	if len(r.URL.RawQuery) > LargestQuery {
		return &Problem{http.StatusRequestURITooLong, "The address is too long", fmt.Sprintf("It may have %d bytes. Search for less text.", LargestQuery)}
	}
	r.query = r.URL.Query()
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case reads && r.query.Has("asset"):
		return serveAsset(r)
	case s.tasks.Context().Err() != nil:
		return &Problem{http.StatusServiceUnavailable, "The console is shutting down", "Try again once it is back."}
	case !r.User.See:
		return Forbidden("You may not see this console. Log in, or ask whoever runs it for access.")
	case r.Method == http.MethodPost:
		return s.change(r)
	case !reads || r.query.Has("do"):
		r.W.Header().Set("Allow", "GET, HEAD, POST")
		return &Problem{http.StatusMethodNotAllowed, "Nothing was done", "A change needs its form. Go back to the page that has it."}
	case s.views[r.query.Get("view")] == nil:
		return NotFound("There is no such page.")
	}
	return s.views[r.query.Get("view")](r)
}

// change is the one way to every handler that changes something.
func (s *Site) change(r *Request) error {
	c, known := s.changes[r.query.Get("do")]
	switch {
	case s.origins.Check(r.Request) != nil:
		return Forbidden("The request came from another site, so nothing was done.")
	case !s.allowChanges:
		return Forbidden("This console is read-only. Start it with --allow-changes, or AllowChanges in Go.")
	case !r.User.Act:
		return Forbidden("You may look, but not act. Ask whoever runs the console for that right.")
	case !known:
		return NotFound("There is no such action.")
	}
	r.Body = http.MaxBytesReader(r.W, r.Body, c.largest)
	err := r.ParseForm()
	if err == nil {
		err = r.ParseMultipartForm(c.largest)
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &Problem{http.StatusRequestEntityTooLarge, "The form is too large", fmt.Sprintf("It may have %s bytes. Nothing was done; the millrace command takes more.", Number(c.largest))}
	}
	if err != nil && !errors.Is(err, http.ErrNotMultipart) {
		return Invalid("The form cannot be read: %v.", err)
	}
	return c.handle(r)
}

//go:embed assets
var assets embed.FS

// assetsLast is how long a browser keeps an asset. It is short, since a new release has other assets at the same addresses.
const assetsLast = 5 * time.Minute

func serveAsset(r *Request) error {
	name := "assets/" + r.query.Get("asset")
	if info, err := fs.Stat(assets, name); err != nil || info.IsDir() {
		return NotFound("There is no such file.")
	}
	r.W.Header().Set("Cache-Control", fmt.Sprintf("private, max-age=%.0f", assetsLast.Seconds()))
	file := r.Clone(r.Context())
	file.URL.Path = "/" + name // The file server would redirect some paths of the host program's.
	http.ServeFileFS(r.W, file, assets, name)
	return nil
}
