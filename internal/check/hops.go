package check

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/corefile"
)

type certainty int

const (
	never certainty = iota
	perhaps
	surely
)

// stop is a forward, as the queries for one zone meet it. Where it sends them is worked out only once.
type stop struct {
	stopKey
	next     []hop
	followed bool // next is set
	search   int  // the last one that came here
}

type stopKey struct {
	forward *corefile.Forward
	zone    string
}

// hop is a way from an upstream to a forward of the same server.
type hop struct {
	to        *stop
	certainty certainty
}

// leadsBack reports whether a query in zone, sent to target, comes back to the forward start.
// Passing through another block of the same server is no loop by itself.
func (r *routes) leadsBack(zone string, target corefile.Target, start *corefile.Forward) certainty {
	r.search++
	return r.reaches(r.hops(zone, target, start.Position), start)
}

func (r *routes) reaches(hops []hop, start *corefile.Forward) certainty {
	result := never
	if !r.budget.spend(start.Position, cost{steps: 1 + len(hops)}) {
		return result
	}
	for _, hop := range hops {
		if hop.to.forward == start {
			result = max(result, hop.certainty)
		} else if hop.to.search != r.search {
			hop.to.search = r.search
			result = max(result, min(hop.certainty, r.reaches(r.onward(hop.to), start)))
		}
	}
	return result
}

func (r *routes) onward(from *stop) []hop {
	if !from.followed {
		from.followed = true
		for _, target := range r.resolve(from.forward.To).known {
			from.next = append(from.next, r.hops(from.zone, target, from.forward.Position)...)
		}
	}
	return from.next
}

// hops returns the forwards that may get a query in zone which the line at sends to target.
func (r *routes) hops(zone string, target corefile.Target, at corefile.Position) []hop {
	var hops []hop
	name := "any-name." + strings.TrimPrefix(zone, ".")
	for _, block := range r.serving(name, target.Transport, target.Addr, r.server, at) {
		if !r.budget.spend(at, cost{steps: stepsPerDirective + block.size}) {
			break
		}
		index := slices.IndexFunc(block.Forwards, func(f corefile.Forward) bool { return f.Matches(name) })
		if index < 0 {
			continue
		}
		key, certainty := stopKey{&block.Forwards[index], zone}, surely
		if block.Find("view") != nil || zone != "." && block.Find("rewrite") != nil || r.server.mayBeDocker(target.Addr) {
			certainty = perhaps
		}
		if r.stops[key] == nil {
			r.stops[key] = &stop{stopKey: key}
		}
		hops = append(hops, hop{r.stops[key], certainty})
	}
	return hops
}

// serving is Config.Serving on behalf of a line. It finds nothing once the budget is spent.
func (r *routes) serving(name, scheme string, to netip.AddrPort, server Server, at corefile.Position) []*Block {
	if r.budget.exceeded != nil {
		return nil
	}
	blocks, steps := r.config.serving(name, scheme, to, server)
	r.budget.spend(at, cost{steps: steps})
	return blocks
}
