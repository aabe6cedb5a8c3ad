package verdict

import "time"

// A loop that returns soon after it was lifted is held down, twice as long each time, so that the route does not flap.
const (
	firstHold     = 5 * time.Second
	longestHold   = 5 * time.Minute
	offenceMemory = 2 * longestHold
)

// offences is how often one loop has lately been lifted.
type offences struct {
	count int
	last  time.Time
}

func (o offences) forgotten(now time.Time) bool {
	return o.count == 0 || now.Sub(o.last) > offenceMemory
}

// hold returns how long to hold down a loop that begins now.
func (o offences) hold(now time.Time) time.Duration {
	if o.forgotten(now) {
		return 0
	}
	return min(firstHold<<min(o.count-1, 10), longestHold)
}

// lifted counts one more.
func (o offences) lifted(now time.Time) offences {
	if o.forgotten(now) {
		o.count = 0
	}
	return offences{o.count + 1, now}
}
