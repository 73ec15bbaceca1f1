package format

import (
	"bytes"
	"context"
	"math"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// A span is stored as W3C's traceparent, whatever propagator the program uses.
const traceparent = "traceparent"

func encodeSpan(span trace.SpanContext) string {
	fields := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), span), fields)
	return fields[traceparent]
}

func decodeSpan(text []byte) trace.SpanContext {
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: string(text)}))
}

func encodeSchedule(schedule []time.Duration) string {
	millis := make([]string, len(schedule))
	for i, delay := range schedule {
		millis[i] = strconv.FormatInt(delay.Milliseconds(), 10)
	}
	return strings.Join(millis, ",")
}

func decodeSchedule(text []byte) (schedule []time.Duration) {
	for field := range bytes.SplitSeq(text, []byte(",")) {
		millis := number(field, 44)
		if millis == Unknown || millis > math.MaxInt64/int64(time.Millisecond) || len(schedule) == MaxSchedule {
			return nil
		}
		schedule = append(schedule, time.Duration(millis)*time.Millisecond)
	}
	return schedule
}

func number(decimal []byte, bits int) int64 {
	n, err := strconv.ParseUint(string(decimal), 10, bits)
	if err != nil {
		return Unknown
	}
	return int64(n)
}
