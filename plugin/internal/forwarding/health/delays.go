package health

import (
	"cmp"
	"slices"
	"time"
)

const (
	// minSlow is longer than most answers take, and leaves a client that waits 2 s time for a loop's proof and a new route.
	minSlow = 200 * time.Millisecond
	// A head start covers a short stall on this machine, and leaves such a client time for the fallback.
	minHeadStart, maxHeadStart = 50 * time.Millisecond, time.Second
	// minLate is above the jitter of a busy machine.
	minLate = 30 * time.Millisecond
)

// Delays is how long an upstream takes.
type Delays struct {
	usual time.Duration // a moving average of its answers' delays, begun by the routine probe
	cold  time.Duration // its last routine probe's, which has a new connection and misses every cache

	recent  [64]time.Duration
	answers int
	high    time.Duration // the 95th percentile of recent
}

func (d *Delays) measure(took time.Duration) {
	d.usual = cmp.Or(d.usual, took)
	d.usual += (took - d.usual) / 8
	d.recent[d.answers%len(d.recent)] = took
	if d.answers++; d.answers < len(d.recent) || d.answers%(len(d.recent)/2) == 0 { // a busy upstream's is not worth a sort each time
		all := d.recent
		sorted := all[:min(d.answers, len(all))]
		slices.Sort(sorted)
		d.high = sorted[len(sorted)*95/100]
	}
}

// Late returns the time after which a query is worth sending again. A resolver's delays vary too widely for their average to tell.
func (d *Delays) Late() time.Duration { return max(minLate, cmp.Or(d.high, d.cold, minSlow)*5/4) }

// LateOnStream is Late for a query that may have had to open a connection first.
func (d *Delays) LateOnStream() time.Duration { return max(d.Late(), d.cold*3/2) }

// Slow returns the time after which a query may have run into a loop or an outage.
func (d *Delays) Slow() time.Duration { return max(minSlow, 3*d.usual, 2*d.cold) }

// HeadStart returns how long a query waits for this upstream alone, while it is down.
func (d *Delays) HeadStart() time.Duration { return min(max(minHeadStart, 3*d.usual), maxHeadStart) }
