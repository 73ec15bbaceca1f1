package web

import (
	"bytes"
	"cmp"
	"embed"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/millrace/millrace/internal/show"
)

//go:embed *.html
var shared embed.FS

// Link is some text, and where it leads. An empty URL leads nowhere.
type Link struct{ Text, URL string }

// Frame is what the layout shows around a page.
type Frame struct {
	Title   string
	Section string // is the text of the menu's link that the page belongs to
	Trail   []Link // leads from there to the page
	Status  int    // is 200 if zero

	// Refresh makes the script load the page again this often, and replace the elements that have data-live and an id.
	Refresh time.Duration
	// Waiting says that the page shows work under way, so that it reloads without the script too.
	Waiting bool

	// Source tells how fresh the page's data is.
	Source Source
}

// Source is the state of the data that a page shows.
type Source struct {
	At       time.Time // is when it was read; zero shows nothing
	Err      error     // says why a later reading has failed
	Outdated bool      // says that a change has been made since, and a new reading is under way
}

// Page is a template that defines "main", for data of one type. In it, .Data is that data and .User the user.
type Page[T any] struct{ template *template.Template }

// NewPage parses the named files beside the layout and the shared parts. It panics if they are wrong, so call it from a constructor that a test runs.
func NewPage[T any](files fs.FS, names ...string) Page[T] {
	t := template.Must(template.New("layout.html").Funcs(functions).ParseFS(shared, "layout.html", "parts.html"))
	return Page[T]{template.Must(t.ParseFS(files, names...))}
}

var (
	problemPage = NewPage[*Problem](shared, "problem.html")
	loadingPage = NewPage[string](shared, "loading.html")
)

type content[T any] struct {
	Frame
	User User
	Menu []Link
	Data T
}

// Render writes the page. Beside the template's escaping of markup, it writes control characters and invalid UTF-8 as visible escapes, wherever they are.
func (p Page[T]) Render(r *Request, frame Frame, data T) error {
	if frame.Waiting = frame.Waiting || frame.Source.Outdated; frame.Waiting {
		frame.Refresh = time.Second
	}
	c := content[T]{Frame: frame, User: r.User, Data: data}
	if r.User.See {
		c.Menu = r.site.menu
	}
	var page bytes.Buffer
	if err := p.template.Execute(&page, c); err != nil {
		return &Problem{http.StatusInternalServerError, "The page cannot be drawn", err.Error()}
	}
	r.W.Header().Set("Content-Type", "text/html; charset=utf-8")
	r.W.WriteHeader(cmp.Or(frame.Status, http.StatusOK))
	_, _ = io.WriteString(r.W, show.Text(page.Bytes())) // A browser that has left needs no page.
	return nil
}

// Fragment draws the template of that name by itself, for a part of another page.
func (p Page[T]) Fragment(r *Request, name string, data T) (template.HTML, error) {
	var part bytes.Buffer
	err := p.template.ExecuteTemplate(&part, name, content[T]{User: r.User, Data: data})
	return template.HTML(part.String()), err // The template has escaped it.
}

// Loading writes a page that says what is being read, such as "orders.dlq", and that reloads itself.
func (r *Request) Loading(frame Frame, what string) error {
	frame.Waiting, frame.Source = true, Source{}
	return loadingPage.Render(r, frame, what)
}
