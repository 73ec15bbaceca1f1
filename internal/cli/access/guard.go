// Package access stands in front of the console that the command serves. It refuses a foreign
// Host, finds out who the user is, and says what they may do. Its errors name the command's flags.
package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/internal/author"
)

// Options say who gets in. With neither Htpasswd nor UserHeader, everybody is the process's user.
type Options struct {
	// Hosts are the console's names, beside localhost and its own addresses.
	Hosts []string

	// Htpasswd is the file that HTTP basic logins are checked against.
	Htpasswd string

	// UserHeader names the user. It is believed only from Proxies, which are addresses or CIDR ranges.
	UserHeader string
	Proxies    []string

	// MayAct and MaySeePayloads list the users who have each right. Nil means everybody, and an empty list nobody.
	MayAct, MaySeePayloads []string
}

// NamesUsers reports whether a request must prove who has sent it.
func (o Options) NamesUsers() bool { return o.Htpasswd != "" || o.UserHeader != "" }

// refusal is the answer to a request that is not let in.
type refusal struct {
	status int
	text   string
}

// Guard lets requests through to the console, or refuses them. It is safe for concurrent use.
type Guard struct {
	hosts                  hosts
	userOf                 func(*http.Request) (string, *refusal)
	mayAct, maySeePayloads []string
}

// New checks the options, and reads the htpasswd file.
func New(o Options) (*Guard, error) {
	hosts, err := parseHosts(o.Hosts)
	if err != nil {
		return nil, err
	}
	g := &Guard{hosts: hosts, mayAct: o.MayAct, maySeePayloads: o.MaySeePayloads}
	listed := slices.Concat(o.MayAct, o.MaySeePayloads)
	switch proxied := o.UserHeader != "" || len(o.Proxies) > 0; {
	case proxied && o.Htpasswd != "":
		return nil, errors.New("give either --htpasswd, or --user-header with --trusted-proxy, but not both")
	case proxied:
		proxy, err := newProxy(o.UserHeader, o.Proxies)
		if err != nil {
			return nil, err
		}
		g.userOf = proxy.userOf
	case o.Htpasswd != "":
		hashes, err := readHtpasswd(o.Htpasswd)
		if err != nil {
			return nil, fmt.Errorf("--htpasswd: %w", err)
		}
		for _, name := range listed {
			if hashes[name] == nil {
				return nil, fmt.Errorf("--may-act or --may-see-payloads names %q, who is not in %s", name, o.Htpasswd)
			}
		}
		g.userOf = newLogin(hashes).userOf
	case len(listed) > 0:
		return nil, errors.New("--may-act and --may-see-payloads name users, so they need --htpasswd or --user-header")
	default:
		name, err := author.Name("", "")
		if err != nil {
			return nil, err
		}
		g.userOf = func(*http.Request) (string, *refusal) { return name, nil }
	}
	return g, nil
}

type userKey struct{}

// Identify is a console.Config's Identify. A request that has not passed a Guard may do nothing.
func Identify(r *http.Request) console.User {
	user, _ := r.Context().Value(userKey{}).(console.User)
	return user
}

// Protect returns a handler that passes to next only the requests for "/" that it lets in.
func (g *Guard) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, refused := g.admit(r)
		if refused != nil {
			refused.write(w)
			return
		}
		user := console.User{Name: name, See: true, SeePayloads: grants(g.maySeePayloads, name), Act: grants(g.mayAct, name)}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, user)))
	})
}

// admit checks the Host first, so that a page of another site never gets a browser to ask for the password.
func (g *Guard) admit(r *http.Request) (string, *refusal) {
	switch {
	case !g.hosts.include(r):
		return "", &refusal{http.StatusMisdirectedRequest, "This console does not answer to that name. If the name is its own, start it with --allow-host NAME."}
	case r.URL.Path != "/":
		return "", &refusal{http.StatusNotFound, "There is no such page. The console is at /."}
	}
	return g.userOf(r)
}

func (r *refusal) write(w http.ResponseWriter) {
	w.Header().Set("Content-Security-Policy", "default-src 'none'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	if r.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="Millrace", charset="UTF-8"`)
	}
	http.Error(w, r.text, r.status)
}

func grants(list []string, name string) bool { return list == nil || slices.Contains(list, name) }

// isUserName reports whether name can go into the history as it is.
func isUserName(name string) bool {
	return name != "" && len(name) <= author.LongestName && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) })
}
