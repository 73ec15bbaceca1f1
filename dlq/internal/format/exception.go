package format

import (
	"cmp"
	"slices"
	"strings"
)

// exception is a failure as another system tells it. Any field may be empty.
type exception struct {
	class, message string
	cause          string // is the class of the exception that this one wraps
	trace          string // is Java's stack trace
	inKey          bool
}

// wrappers are the exceptions that a framework puts around any failure, and that so say nothing.
var wrappers = []string{
	"org.springframework.kafka.listener.ListenerExecutionFailedException",
	"org.springframework.kafka.listener.TimestampedException",
	"org.springframework.kafka.listener.BatchListenerFailedException",
	"java.lang.reflect.InvocationTargetException",
	"java.lang.reflect.UndeclaredThrowableException",
	"java.util.concurrent.CompletionException",
	"java.util.concurrent.ExecutionException",
}

// String returns the error of a letter: "class: message", the cause and the trace, each on lines of its own.
// If that would not begin with what went wrong, a line that says so comes first.
func (e exception) String() string {
	own := describe(e.class, e.message)
	headline := e.headline(firstLine(own))
	if headline == firstLine(own) {
		headline = ""
	}
	return strings.Join(slices.DeleteFunc([]string{headline, own, e.cause, e.trace}, func(part string) bool { return part == "" }), "\n")
}

// headline names the outermost exception that is no wrapper, and the innermost one.
func (e exception) headline(own string) string {
	lead, root := own, ""
	for rest, more := e.trace, true; more; {
		if _, rest, more = strings.Cut(rest, "\nCaused by: "); more {
			if root = firstLine(rest); isWrapper(lead) {
				lead = root
			}
		}
	}
	if isWrapper(lead) && e.cause != "" && !isWrapper(e.cause) {
		_, message, _ := strings.Cut(e.message, "; ") // Spring joins its own message and the cause's so.
		lead = firstLine(describe(e.cause, message))
	}
	if !strings.Contains(lead, root) {
		lead = strings.TrimRight(lead, ": ") + "; caused by " + root
	}
	if e.inKey {
		return lead + " (in the key)"
	}
	return lead
}

func isWrapper(line string) bool {
	class, _, _ := strings.Cut(line, ":")
	return class == "" || slices.Contains(wrappers, class)
}

func describe(class, message string) string {
	if class == "" || message == "" {
		return cmp.Or(class, message)
	}
	return class + ": " + message
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r")
}
