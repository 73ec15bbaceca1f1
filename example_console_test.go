package millrace_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/dlq"
)

// staff is whom a program's own login has found. The zero value is a stranger.
type staff struct {
	name   string
	onCall bool
}

type staffKey struct{}

func loggedIn(r *http.Request) staff {
	who, _ := r.Context().Value(staffKey{}).(staff)
	return who
}

func Example_console() {
	brokers, stop := startBroker()
	defer stop()
	queue, err := dlq.New(dlq.Config{Brokers: brokers, Topic: "orders.dlq"}, nil)
	check(err)
	defer func() { _ = queue.Close() }()
	steering, err := control.New(control.Config{Brokers: brokers}, nil)
	check(err)
	defer func() { _ = steering.Close() }()
	mux := http.NewServeMux()

	identify := func(r *http.Request) console.User {
		who := loggedIn(r) // your own login
		return console.User{Name: who.name, See: who.name != "", SeePayloads: who.onCall, Act: who.onCall}
	}

	pages, err := console.New(console.Config{Queues: []*dlq.Queue{queue}, Control: steering, Identify: identify, AllowChanges: true})
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = pages.Close() }()
	mux.Handle("/admin/kafka/", pages)

	for _, who := range []staff{{name: "support"}, {}} {
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequestWithContext(context.WithValue(context.Background(), staffKey{}, who), http.MethodGet, "/admin/kafka/", nil))
		fmt.Printf("%q: %s\n", who.name, http.StatusText(answer.Code))
	}
	// Output:
	// "support": OK
	// "": Forbidden
}
