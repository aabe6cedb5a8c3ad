package inflight

import "time"

// Some copies must go upstream: the leader's packet may be lost, or with a dead upstream.
// In a loop each of them comes back, so an arrival must earn much less than a trip costs.
const (
	tripCost      = 8
	initialCredit = 2 * tripCost
	arrivalCredit = 1
	// quietCredit is extra, for the first arrival that is too late to be an echo of the last trip.
	quietCredit = 3

	tripSpacing = 50 * time.Millisecond
	echoWindow  = 100 * time.Millisecond
)

// budget decides which copies of one question go upstream, and notes how their timing looks. It is pure.
type budget struct {
	started, lastTrip time.Time
	credit            int
	trips, arrivals   int

	echoed, quietPaid bool // since lastTrip
	echoes            int  // trips that an arrival followed closely
	foreignEcho       bool // such an arrival came from someone other than the first asker
	strays            int  // arrivals that neither a trip nor forward's retry explains
	retryEchoed       bool
}

func newBudget(leaderStarted time.Time) budget {
	return budget{started: leaderStarted, lastTrip: leaderStarted, credit: initialCredit, trips: 1}
}

func (b *budget) arrive(now time.Time, foreign bool, readTimeout time.Duration) {
	b.arrivals++
	b.credit += arrivalCredit
	sinceTrip := now.Sub(b.lastTrip)
	if sinceTrip < 0 {
		return // a trip is waiting for its turn
	}
	if sinceTrip <= echoWindow {
		if !b.echoed {
			b.echoed = true
			b.echoes++
		}
		b.foreignEcho = b.foreignEcho || foreign
		return
	}
	if now.Sub(b.started) >= readTimeout-echoWindow {
		b.retryEchoed = true
	} else {
		b.strays++
	}
	if !b.quietPaid {
		b.quietPaid = true
		b.credit += quietCredit
	}
}

// spend books a trip that goes whatever the credit.
func (b *budget) spend(at time.Time) {
	b.credit = max(0, b.credit-tripCost)
	b.trips++
	if !at.Before(b.lastTrip) {
		b.lastTrip, b.echoed, b.quietPaid = at, false, false
	}
}

// book returns how long an extra trip must wait for its turn, if there is credit for one.
// The first goes at once, so two clients with the same question notice nothing at all.
func (b *budget) book(now time.Time) (time.Duration, bool) {
	if b.credit < tripCost || b.lastTrip.After(now) {
		return 0, false
	}
	var wait time.Duration
	if b.trips > 1 {
		wait = max(0, b.lastTrip.Add(tripSpacing).Sub(now))
	}
	b.spend(now.Add(wait))
	return wait, true
}

// weight says how much a flight that timed out looks like a loop rather than a dead upstream.
func (b *budget) weight() int {
	const (
		copiesPerTrip = 4 // a middle box may duplicate, and forward retries
		fewArrivals   = 10
	)
	switch {
	case b.trips >= 3 && b.echoes == b.trips && b.strays == 0 && b.retryEchoed && b.arrivals <= copiesPerTrip*b.trips:
		return convincing
	case b.foreignEcho && b.arrivals <= fewArrivals:
		return suggestive // dnsmasq merges copies, and a VIP spreads them, so only some come back here
	}
	return 0
}
