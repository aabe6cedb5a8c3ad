package detour

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/loopguard/loopguard/plugin/internal/host"
)

var errNotTried = errors.New("it could not be tried")

// search is called while a request has no connection on a path. A detour needs proof that another address works,
// and then that the usual one does not: in that order, so that a server that is just starting does not pass for a fault.
func (r *Router) search(from *path) {
	defer host.Recover(func() {})
	if !r.searching.TryLock() {
		return
	}
	defer r.searching.Unlock()
	if time.Since(r.searched) < connectPatience { // every resource's request asks
		return
	}
	r.searched = time.Now()
	var ranks map[string]rank
	var connections int
	r.locked(func() { ranks, connections = r.ranks(), r.connections })

	to, failures := r.bestToAnswer(ranks)
	var usualErr error
	if to != "" {
		usualErr = r.handshake(r.usual)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.path != from || r.connections != connections || r.ctx.Err() != nil {
		return
	}
	if r.failures = failures; to != "" {
		r.usualErr = usualErr
	}
	if usualErr == nil {
		to = r.usual // also where nothing works, so that an outage is just as on stock CoreDNS
	}
	r.moveTo(to)
}

// rank orders the addresses, best first.
type rank int

const (
	listed   rank = iota // by the cluster, as far as this replica knows
	unlisted             // only configured, and perhaps left over from a server that has been replaced
	shunned
)

// ranks is called with mu held.
func (r *Router) ranks() map[string]rank {
	maps.DeleteFunc(r.shunned, func(_ string, since time.Time) bool { return time.Since(since) >= shunFor })
	ranks := map[string]rank{}
	for _, address := range r.others() {
		switch _, isShunned := r.shunned[address]; {
		case isShunned:
			ranks[address] = shunned
		case len(r.learned) > 0 && !slices.Contains(r.learned, address):
			ranks[address] = unlisted
		default:
			ranks[address] = listed
		}
	}
	return ranks
}

// bestToAnswer tries all at once. It returns the first to pass once all of a better rank have failed, or else why each failed.
func (r *Router) bestToAnswer(ranks map[string]rank) (best string, failures []Failure) {
	ended, waiting := make(chan Failure, len(ranks)), maps.Clone(ranks)
	for address := range ranks {
		go func() {
			defer host.Recover(func() { ended <- Failure{address, errNotTried} })
			ended <- Failure{address, r.handshake(address)}
		}()
	}
	for range ranks {
		result := <-ended
		if delete(waiting, result.Address); result.Err != nil {
			failures = append(failures, result)
		} else if best == "" || ranks[result.Address] < ranks[best] {
			best = result.Address
		}
		if best != "" && !slices.ContainsFunc(slices.Collect(maps.Values(waiting)), func(other rank) bool { return other < ranks[best] }) {
			return best, nil
		}
	}
	slices.SortFunc(failures, func(a, b Failure) int { return strings.Compare(a.Address, b.Address) })
	return "", failures
}

func (r *Router) handshake(address string) error {
	ctx, cancel := context.WithTimeout(r.ctx, handshakeLimit)
	defer cancel()
	return r.network.handshake(ctx, address)
}
