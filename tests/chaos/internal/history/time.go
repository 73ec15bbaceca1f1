package history

import "time"

// Time is nanoseconds on the machine's wall clock, which all processes share.
type Time int64

// Now reads the clock.
func Now() Time { return Time(time.Now().UnixNano()) }

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// String gives the time of day, as the members' logs do.
func (t Time) String() string { return time.Unix(0, int64(t)).Format("15:04:05.000000") }
