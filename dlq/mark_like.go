package dlq

// MarkLike gives err the verdict of e, unless err has one of its own. Package inbox calls it
// through an interface, to keep the mark around a BatchError that it takes apart.
func (e *markedError) MarkLike(err error) error {
	if verdictOn(err) != undecided {
		return err
	}
	return mark(err, e.verdict)
}
