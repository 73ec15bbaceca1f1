package tests

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/dlq"
)

// BenchmarkConsole times pages once they are warm, for a queue of entries of 1 kB and a running group of 1,000 partitions. The
// console goes on reading in the background meanwhile. The peer of its first page is Summary, which also reads the whole queue.
func BenchmarkConsole(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			tp, r := newTopic(b, 1000), rand.New(rand.NewPCG(1, 1))
			q, operator := tp.queue(), tp.steerer()
			q.fillWithErrors(n, 1000, func(i int) string { return realisticError(i%4, r) })
			tp.subscribe(tp.steered(plain)).handle(new(ledger).ack)
			operator.awaitReports(1)
			summary := 1 / perSecond(1, func() { require.NoError(b, second(q.Summary(b.Context(), dlq.Query{}))) })

			before := liveHeap()
			v := newConsole(b, console.Config{Queues: []*dlq.Queue{q.Queue}, Control: operator.Client})
			load := func(address string) (p webPage) {
				for p = v.request(http.MethodGet, address, "", nil); p.waiting(); p = v.request(http.MethodGet, address, "", nil) {
					time.Sleep(50 * time.Millisecond)
				}
				require.Equal(b, http.StatusOK, p.status)
				return p
			}
			first := 1 / perSecond(1, func() { load(q.view("causes", "")) })
			held := liveHeap() - before
			pages := map[string]string{
				"overview": "", "causes": q.view("causes", ""), "entries": q.view("entries", "&page=400"), "one-cause": load("").addresses("?view=entries")[0],
				"search": q.view("entries", "&contains=0/7"), "groups": "?view=groups", "group": "?view=group&name=" + tp.group,
			}
			for _, address := range pages {
				load(address)
			}
			medians(b, func() map[string]float64 {
				pages["new-entry"] = q.view("entry", fmt.Sprint("&id=0-", r.IntN(n)))
				figures := map[string]float64{"first-s": first, "first-x-summary": first / summary, "held-B/entry": float64(held) / float64(n)}
				for name, address := range pages {
					figures[name+"-ms"] = 1000 / perSecond(1, func() { load(address) })
				}
				return figures
			})
		})
	}
}
