package verdict

import "time"

// A fault that returns soon after it was lifted is held down, twice as long each time, so that the route does not flap.
const (
	firstHold     = 5 * time.Second
	longestHold   = 5 * time.Minute
	offenceMemory = 2 * longestHold
)

// Offences is how often one fault has lately been lifted.
type Offences struct {
	count int
	last  time.Time
}

func (o Offences) forgotten(now time.Time) bool {
	return o.count == 0 || now.Sub(o.last) > offenceMemory
}

// Hold returns how long to hold down a fault that begins now.
func (o Offences) Hold(now time.Time) time.Duration {
	if o.forgotten(now) {
		return 0
	}
	return min(firstHold<<min(o.count-1, 10), longestHold)
}

// Lifted counts one more.
func (o Offences) Lifted(now time.Time) Offences {
	if o.forgotten(now) {
		o.count = 0
	}
	return Offences{o.count + 1, now}
}
