package group

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/check"
	"github.com/millrace/millrace/internal/conn"
)

// Selection is the topics of one subscription: either Names, or those that Pattern matches.
type Selection struct {
	Names   []string // Names is sorted, and has no repeats.
	Pattern *regexp.Regexp
	Except  []string // Except are never matched by Pattern.
}

// ParseSelection reads a topic's name, a list of names with commas between them, or a regular expression that begins with ^.
func ParseSelection(text string) (Selection, error) {
	if trimmed := strings.TrimSpace(text); strings.HasPrefix(trimmed, "^") {
		if strings.Contains(trimmed, ",^") {
			return Selection{}, errors.New("a list cannot hold patterns; write one pattern with alternatives, such as ^(orders|refunds)")
		}
		pattern, err := regexp.Compile(trimmed)
		if err != nil {
			return Selection{}, fmt.Errorf("a topic that begins with ^ is a regular expression: %w", err)
		}
		return Selection{Pattern: pattern}, nil
	}
	if !strings.Contains(text, ",") {
		return Selection{Names: []string{text}}, checkName(text)
	}

	var names []string
	for name := range strings.SplitSeq(text, ",") {
		name = strings.TrimSpace(name)
		if name == "" {
			continue
		}
		if err := checkName(name); err != nil {
			return Selection{}, fmt.Errorf("%q in the list: %w", name, err)
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		return Selection{}, errors.Join(errors.New("the list names no topic"), check.Topic(""))
	}
	slices.Sort(names)
	return Selection{Names: slices.Compact(names)}, nil
}

func checkName(name string) error {
	err := check.Topic(name)
	if err != nil && strings.ContainsAny(name, "^*|$") {
		return fmt.Errorf("%w; a pattern must begin with ^, and cannot be part of a list", err)
	}
	return err
}

// Among returns the selected topics, sorted. For a Pattern, those are the matches among the known topics that can be used.
func (s Selection) Among(known map[string]conn.TopicInfo) []string {
	if s.Pattern == nil {
		return s.Names
	}
	var topics []string
	for topic, info := range known {
		if info.Err == nil && !info.Internal && s.matches(topic) {
			topics = append(topics, topic)
		}
	}
	slices.Sort(topics)
	return topics
}

// Selects reports whether a topic of that name would be read.
func (s Selection) Selects(topic string) bool {
	return slices.Contains(s.Names, topic) || s.Pattern != nil && s.matches(topic)
}

// matches leaves out the names that begin with two underscores. Kafka keeps those for itself, but flags only some as internal.
func (s Selection) matches(topic string) bool {
	return !strings.HasPrefix(topic, "__") && !slices.Contains(s.Except, topic) && s.Pattern.MatchString(topic)
}

// Question returns what to ask the brokers about the Selection. create lets them create the missing ones of its Names.
func (s Selection) Question(create bool) conn.Question {
	return conn.Question{Topics: s.Names, All: s.Pattern != nil, Create: create && s.Pattern == nil}
}

// unusableAmong reports whether one of the Names is missing or denied.
func (s Selection) unusableAmong(known map[string]conn.TopicInfo) bool {
	return slices.ContainsFunc(s.Names, func(topic string) bool { return known[topic].Err != nil })
}
