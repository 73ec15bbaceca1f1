package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Request is one that has passed the Site's checks. Its context also ends when the console is closed.
type Request struct {
	*http.Request
	W    http.ResponseWriter
	User User

	site  *Site
	query url.Values
}

// Param returns a value of the address's query.
func (r *Request) Param(name string) string { return r.query.Get(name) }

// Field returns a value of a change's form, without the space around it.
func (r *Request) Field(name string) string { return strings.TrimSpace(r.PostForm.Get(name)) }

// NeedPayloads returns a Problem unless the user may see payloads.
func (r *Request) NeedPayloads() error {
	if !r.User.SeePayloads {
		return Forbidden("This needs the right to see payloads. Ask whoever runs the console for it.")
	}
	return nil
}

// Redirect sends the browser to an address that URL has made. http.Redirect would add the path, from which a prefix may have been stripped.
func (r *Request) Redirect(to string) error {
	r.W.Header().Set("Location", to)
	r.W.WriteHeader(http.StatusSeeOther)
	return nil
}

// Download sets the headers of a file that a browser saves, and never shows. The name must be the console's own text.
func (r *Request) Download(name string) {
	r.W.Header().Set("Content-Type", "application/octet-stream")
	r.W.Header().Set("Content-Disposition", "attachment; filename="+strconv.Quote(name))
}

// URL returns the address of a view. pairs are names and values; an empty value is left out.
func URL(view string, pairs ...string) string { return address("view", view, pairs) }

// ChangeURL is URL for a form's action. Names that come from Kafka belong here, and not in hidden fields, where they would be escaped for showing.
func ChangeURL(change string, pairs ...string) string { return address("do", change, pairs) }

func address(kind, name string, pairs []string) string {
	var parts []string
	for pair := range slices.Chunk(append([]string{kind, name}, pairs...), 2) {
		if pair[1] != "" {
			parts = append(parts, pair[0]+"="+url.QueryEscape(pair[1]))
		}
	}
	return "?" + strings.Join(parts, "&")
}

// Problem is an error with its own page.
type Problem struct {
	Status        int
	Title, Advice string
}

func (p *Problem) Error() string { return p.Title + ": " + p.Advice }

// Forbidden is the Problem of a user who lacks a right.
func Forbidden(advice string) *Problem { return &Problem{http.StatusForbidden, "Not allowed", advice} }

// NotFound is the Problem of an address that names nothing.
func NotFound(advice string) *Problem { return &Problem{http.StatusNotFound, "Not found", advice} }

// Invalid is the Problem of bad input.
func Invalid(format string, values ...any) *Problem {
	return &Problem{http.StatusBadRequest, "That did not work", fmt.Sprintf(format, values...) + " Nothing was done; go back to correct it."}
}

// Busy is the Problem of a limit that is reached.
func Busy(advice string) *Problem {
	return &Problem{http.StatusServiceUnavailable, "The console is busy", advice}
}

// Stale is the Problem of a page whose subject has changed since it was shown.
func Stale(advice string) *Problem {
	return &Problem{http.StatusConflict, "Nothing was done, because the page was out of date", advice}
}

// fail takes an error that is no Problem for the cluster's.
func (r *Request) fail(err error) {
	p, ok := errors.AsType[*Problem](err)
	if !ok {
		p = &Problem{http.StatusBadGateway, "Kafka could not be read", err.Error() + "\nCheck that these brokers are up, and that the console may read there. Then reload this page."}
	}
	if err := problemPage.Render(r, Frame{Title: p.Title, Status: p.Status}, p); err != nil {
		http.Error(r.W, p.Title, p.Status)
	}
}
