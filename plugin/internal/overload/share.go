package overload

import (
	"maps"
	"math"
	"net/netip"
	"slices"
)

const (
	// tolerated is the share of a tick's queries that may overflow, as some do at any pause of a busy server.
	tolerated = 0.02
	// The filter is set after this many ticks of overflow in a row. A burst is over before a filter could help.
	ticksToStart = 3
	// The budget falls to backOff at an overflow, and grows by speedUp times the ticks since the last one.
	backOff, speedUp = 0.9, 0.01
	// leastPass is let in from any client. Since a share doubles at each tick at most, it is also a second from the whole.
	leastPass = 1.0 / 1024
)

// fairShare finds how many queries the server can take, as TCP finds a link's capacity, and divides those max-min fairly:
// a client that asks less than an equal part gets all that it asks. It is pure.
type fairShare struct {
	budget           float64                // queries a second
	pass             map[netip.Addr]float64 // the share to let in, for clients that are over their part; never changed in place
	overflows, calms int                    // ticks in a row
}

// adjust takes in a tick. waiting returns who sent the packets that are next in the queues.
func (f *fairShare) adjust(tick traffic, dropped, seconds float64, waiting func() []netip.Addr) {
	// Linux has no count of one socket's overflow alone. It is the drops that the filter's odds
	// do not account for, and has hidden the same share of every client's queries.
	arrived, explained := max(tick.read+dropped, 1), max(tick.clients.total, 1)
	perSecond := arrived / explained / seconds
	if explained < (1-tolerated)*arrived {
		// Packets that are no queries, or that come through a proxy, fill the queue in no counted client's name.
		if slices.ContainsFunc(waiting(), func(sender netip.Addr) bool { return tick.clients.counts[sender] > 0 }) {
			if f.overflows, f.calms = f.overflows+1, 0; f.overflows >= ticksToStart || len(f.pass) > 0 {
				f.budget = backOff * max(f.budget, tick.read/seconds)
				f.pass = f.divide(tick.clients, f.budget/perSecond)
			}
			return
		}
	}
	if len(f.pass) == 0 {
		*f = fairShare{}
		return
	}
	f.overflows, f.calms = 0, f.calms+1
	f.budget *= 1 + speedUp*float64(f.calms)
	f.pass = f.divide(tick.clients, f.budget/perSecond)
}

// divide returns the shares to let in, so that the demand would come to the budget.
func (f *fairShare) divide(demand tally[netip.Addr], budget float64) map[netip.Addr]float64 {
	part, pass := fairPart(demand, budget), map[netip.Addr]float64{}
	for client, before := range f.pass {
		if 2*before < 1 { // a flood may only have paused
			pass[client] = 2 * before
		}
	}
	for client, asked := range demand.counts {
		if share := max(leastPass, part/asked); share < 1 && (pass[client] == 0 || share < pass[client]) {
			pass[client] = share
		}
	}
	if len(pass) > maxFiltered {
		cut := slices.Sorted(maps.Values(pass))[maxFiltered]
		maps.DeleteFunc(pass, func(_ netip.Addr, share float64) bool { return share >= cut })
	}
	return pass
}

// fairPart returns the most that any client may have. It is never so low that a crowd too large to filter takes all from those who are.
func fairPart(demand tally[netip.Addr], budget float64) float64 {
	asked, lighter := slices.Sorted(maps.Values(demand.counts)), demand.total
	if lighter <= budget {
		return math.Inf(1)
	}
	part := 0.0
	for heavy := 1; heavy <= len(asked); heavy++ {
		lighter -= asked[len(asked)-heavy]
		if part = (budget - lighter) / float64(heavy); heavy == len(asked) || part >= asked[len(asked)-heavy-1] {
			break
		}
	}
	return max(part, budget/maxFiltered)
}
