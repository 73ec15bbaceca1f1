package flow

// While a Gate is AtFullSpeed and a partition is Unlimited, the Gate would allow the partition whatever a model
// that keeps to Slots can ask for. The partition may then leave out Ask, and its caller the lock around the Gate.

// Unlimited reports whether no pause, rate or limit other than Slots holds for the partition.
func (g *Gate) Unlimited(p *Partition) bool {
	return g.adaptive == nil && g.pausedUntil == 0 && !p.paused && g.whole.limits.Rate == 0 && p.topic.limits == Limits{}
}

// AtFullSpeed reports whether the breaker limits nothing.
func (g *Gate) AtFullSpeed() bool { return !g.IsOpen() && !g.IsRamping() }

// Calm reports whether a success would change nothing in the breaker that SucceedCalmly does not.
func (g *Gate) Calm() bool {
	b := g.breaker
	return b == nil || g.AtFullSpeed() && b.probation == 0 && b.streak.allRuns == 0
}

// NextRun returns the number of a run that begins now. Only a breaker needs one.
func (g *Gate) NextRun() uint64 { return g.runs.Add(1) }

// SucceedCalmly is Succeed and Release for a run that has left out Ask, and ends while the Gate is Calm. It needs a breaker.
func (g *Gate) SucceedCalmly(run uint64) { g.breaker.noteGood(run) }

// Unasked returns a permit for a run that has left out Ask. It counts against no limit.
func (p *Partition) Unasked(run uint64) Permit { return Permit{partition: p, run: run} }
