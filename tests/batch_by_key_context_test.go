package tests

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/millrace/millrace"
)

func TestRetryKeepsAKeysOrderThoughTheHandlerReplacesItsMessagesContexts(t *testing.T) {
	t.Parallel()
	for name, replace := range map[string]func(context.Context) context.Context{
		"with the call's": func(call context.Context) context.Context { return call },
		"with another":    func(context.Context) context.Context { return context.Background() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp, d := topicOfKeys(t, "aa"), newDesk(t)
			config := tp.config(byKey)
			config.NackResendSleep = time.Hour
			tp.consumeBacklog(config, d.handle, middleware.Retry{MaxRetries: 2}.Middleware)
			c := d.expect(0, 1)
			for _, msg := range c.msgs {
				msg.SetContext(replace(c.ctx))
			}
			c.answer(millrace.BatchError{0: errDeclined})
			d.expect(0, 1).answer(millrace.BatchError{0: errDeclined})
			d.expect(0, 1).answer(nil)
			tp.awaitCommits(2)
		})
	}
}
