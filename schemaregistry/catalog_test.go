package schemaregistry

import (
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace/millrace/dlq"
	"github.com/millrace/millrace/internal/registrytest"
)

// direct calls a handler without a socket, which would keep synctest's clock from moving.
type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	d.ServeHTTP(answer, request)
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	return answer.Result(), nil
}

// onFakeClock runs a test in a synctest bubble.
func onFakeClock(t *testing.T, test func(*testing.T, rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		fake := &registrytest.Registry{}
		client, err := sr.NewClient(sr.HTTPClient(&http.Client{Transport: direct{fake}}))
		require.NoError(t, err)
		test(t, rig{fake, t, &Codec{newCatalog(&registry{[]*server{{address: "here", client: client}}})}})
	})
}

func TestASilentRegistryCostsOneWaitAndIsAskedAgainLater(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r rig) {
		cached := r.seven()
		r.mustShow(cached)
		r.Override(func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() })
		start := time.Now()
		var value []byte
		for range 2 * missBurst {
			value = r.seven()
			_, err := r.show(value)
			require.ErrorContains(t, err, "the schema registry is unavailable at here: no answer within 5s")
		}
		assert.Equal(t, answerTimeout, time.Since(start))
		assert.Equal(t, 2, r.Requests())
		assert.Equal(t, "7", r.mustShow(cached))

		r.Override(nil)
		time.Sleep(rememberFor)
		assert.Equal(t, "7", r.mustShow(value))
	})
}

func TestAnUnknownIDIsRememberedForAWhile(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r rig) {
		value := registrytest.Schema{ID: 1}.Frame(avroLong(7))
		for range 1000 {
			_, err := r.show(value)
			require.EqualError(t, err, "schema 1: not found in the registry at here")
		}
		assert.Equal(t, 1, r.Requests())

		r.seven()
		time.Sleep(rememberFor)
		assert.Equal(t, "7", r.mustShow(value))
	})
}

func TestKeysThatOnlyLookFramedCostFewRequestsAndHoldUpNoOtherSchema(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r rig) {
		showKey := func(topic string, key []byte) error {
			_, err := r.codec.ToJSON(t.Context(), &sarama.ConsumerMessage{Topic: topic, Key: key}, dlq.KeyPart)
			return err
		}
		for i := range uint64(10_000) {
			require.Error(t, showKey("orders", binary.BigEndian.AppendUint64(nil, (1000+i)<<24)))
		}
		assert.Equal(t, missBurst, r.Requests())
		assert.Equal(t, "7", r.mustShow(r.seven()))
		assert.NoError(t, showKey("refunds", r.seven()))

		key := r.seven()
		assert.ErrorContains(t, showKey("orders", key), "not looked up")
		time.Sleep(missInterval)
		assert.NoError(t, showKey("orders", key))
	})
}

func TestReferencesWithoutEndAreGivenUp(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r rig) {
		s := r.Add(registrytest.JSON, `{}`)
		for range maxReferences + 1 {
			s = r.Add(registrytest.JSON, `{}`, s.As("next.json"))
		}
		_, err := r.show(s.Frame(nil))
		assert.ErrorContains(t, err, "it refers to more than 1000 schemas")
	})
}

func TestACacheStaysWithinItsBoundAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	c := newCache[int, int](10)
	for i := range 100 {
		c.put(i%20, i, 3)
		c.put(i%20, i, 3)
		newest, ok := c.get(i % 20)
		require.True(t, ok)
		require.Equal(t, i, newest)
		require.Len(t, c.entries, min(i+1, 3))
	}
}
