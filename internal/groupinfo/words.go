// Package groupinfo judges and names the values of package control, so that the command and the console agree.
// The names that it returns, but for RecordName's, are safe on a terminal.
package groupinfo

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/millrace/millrace/control"
	"github.com/millrace/millrace/internal/show"
)

// RecordName is the form that skip takes.
func RecordName(topic string, partition int32, offset int64) string {
	return fmt.Sprintf("%s/%d@%d", topic, partition, offset)
}

// PartitionName returns "orders/3".
func PartitionName(topic string, partition int32) string {
	return fmt.Sprintf("%s/%d", show.Line(topic), partition)
}

// ScopeName returns "group billing", or "orders/1,2 of group billing".
func ScopeName(scope control.Scope) string {
	name := "group " + show.Line(scope.Group)
	if scope.Topic == "" {
		return name
	}
	return strings.TrimSuffix(show.Line(scope.Topic)+"/"+PartitionList(scope.Partitions), "/") + " of " + name
}

// OrderScope names what a pause or a limit is for. A negative partition means all.
func OrderScope(topic string, partition int32) string {
	switch {
	case topic == "":
		return "the whole group"
	case partition < 0:
		return show.Line(topic)
	}
	return PartitionName(topic, partition)
}

// Decimal leaves out the noise of binary fractions, as in three times 0.1.
func Decimal(n float64) string { return strconv.FormatFloat(n, 'g', 12, 64) }

// MeasuredRate keeps a decimal place only for a low rate.
func MeasuredRate(rate float64) string {
	if rate < 10 {
		return Decimal(math.Round(rate*10)/10) + "/s"
	}
	return Decimal(math.Round(rate)) + "/s"
}

// MemberNames returns a short name for each member, by ID. Members that share a name get the end of their IDs too.
func MemberNames(members []control.Member) map[string]string {
	names, uses := map[string]string{}, map[string]int{}
	for _, m := range members {
		names[m.ID] = show.Cell(cmp.Or(m.Name, m.ClientID+"@"+strings.TrimPrefix(m.Host, "/")), 60)
		uses[names[m.ID]]++
	}
	for id, name := range names {
		if uses[name] > 1 {
			names[id] = name + "#" + show.Line(id[max(0, len(id)-6):])
		}
	}
	return names
}

// Some lists the first few names, and counts the rest.
func Some(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// State is the plain word for one of Kafka's.
func State(state string) string {
	switch state {
	case "Stable":
		return "running"
	case "Empty", "Dead":
		return "stopped"
	case "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling":
		return "rebalancing"
	}
	return show.Cell(state, 30)
}

// LimitAmount returns "50/s" or "4 in flight".
func LimitAmount(l control.Limit) string {
	if l.Rate != nil {
		return Decimal(*l.Rate) + "/s"
	}
	return fmt.Sprintf("%d in flight", *l.InFlight)
}

// PartitionList returns "1,2", which ParsePartitions reads.
func PartitionList(partitions []int32) string {
	numbers := make([]string, len(partitions))
	for i, p := range partitions {
		numbers[i] = strconv.Itoa(int(p))
	}
	return strings.Join(numbers, ",")
}
