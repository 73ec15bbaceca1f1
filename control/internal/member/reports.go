package member

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace/millrace/control/internal/format"
	"github.com/millrace/millrace/control/internal/store"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/steer"
)

const (
	// ReportEvery is the time between a member's reports while nothing prompts one.
	ReportEvery = 3 * time.Second
	// gather lets the claims of one rebalance share a report.
	gather = 20 * time.Millisecond
	// sweepEvery is how often a member deletes the reports of groups that have gone.
	sweepEvery = 24 * time.Hour
)

// keepReporting writes the member's answers and reports. A failure is logged once, and holds up nothing else.
func (s *session) keepReporting(ctx context.Context) {
	select {
	case <-s.started:
	case <-ctx.Done():
	}
	memberID, failing := "", false
	for retry.Sleep(gather, ctx.Done()) {
		err := errors.Join(s.storeAnswers(ctx), s.storeReport(ctx, &memberID))
		switch {
		case ctx.Err() != nil || s.Tasks.Context().Err() != nil: // A write can learn of the client's end before ctx does.
		case err != nil && !failing:
			s.member.Logger.Error("Cannot write to the control topic, so operators do not see this member; will try again", err, nil)
		case err == nil && failing:
			s.member.Logger.Info("The control topic can be written to again", nil)
		}
		failing = err != nil
		select {
		case <-s.news:
		case <-time.After(ReportEvery):
		case <-ctx.Done():
		}
	}
}

// storeReport keeps in memberID the last that the member has had, since it has none during a join.
func (s *session) storeReport(ctx context.Context, memberID *string) error {
	s.mu.Lock()
	read := s.read // This comes first, so that the report shows all that was ordered before it.
	s.mu.Unlock()
	report := s.member.Report()
	*memberID = cmp.Or(report.MemberID, *memberID)
	report.MemberID, report.Name, report.At, report.Read = *memberID, s.Name, time.Now().UTC(), read
	s.Log.With(func(v store.View) {
		if err := cmp.Or(v.Err, v.Board.Group(s.member.Group).Fault()); err != nil {
			report.Fault = err.Error()
		}
	})
	slices.SortFunc(report.Partitions, func(a, b steer.Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	record, err := format.Encode(format.ReportKey(s.member.Group, &report), &report)
	if err != nil {
		return err
	}
	return s.Writer.WriteReports(ctx, record)
}

func (s *session) storeAnswers(ctx context.Context) error {
	var (
		records []*sarama.ProducerMessage
		pending []*answer
		failure error
	)
	s.mu.Lock()
	for key, a := range s.answers {
		if !a.stored {
			record, err := format.Encode(key, &a.Answer)
			records, pending, failure = append(records, record), append(pending, a), cmp.Or(failure, err)
		} else if time.Now().After(a.expires) {
			delete(s.answers, key)
		}
	}
	s.mu.Unlock()
	if len(records) == 0 || failure != nil {
		return failure
	}

	_, err := s.Writer.Write(ctx, records...)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range pending {
		a.stored = err == nil
	}
	return err
}

// keepSweeping leaves a failure to the next sweep, of this member or any other.
func (s *session) keepSweeping(ctx context.Context) {
	for wait := ReportEvery; retry.Sleep(wait, ctx.Done()); wait = sweepEvery {
		_ = s.Writer.Sweep(ctx)
	}
}
