package detour

import (
	"context"
	"maps"
	"time"

	"github.com/loopguard/loopguard/plugin/internal/host"
)

// supervise ends a detour once the usual address has been steady, its own server keeps failing, or the Router is no longer needed.
func (r *Router) supervise(detour *path) {
	defer context.AfterFunc(r.ctx, func() {
		defer host.Recover(func() {})
		r.locked(func() { r.moveTo(r.usual) })
	})()
	var passingSince time.Time
	host.Every(detour.ctx, recheckEvery, func(now time.Time) {
		err := r.handshake(r.usual)
		if err != nil {
			passingSince = time.Time{}
		} else if passingSince.IsZero() {
			passingSince = now
		}
		if to, _ := r.bestToAnswer(r.judge(detour, err, now.Sub(passingSince))); to != "" {
			r.locked(func() {
				if r.path == detour && detour.failing() && r.ctx.Err() == nil {
					r.moveTo(to)
				}
			})
		}
	})
}

// judge acts on a try of the usual address, which has either failed or passed for some time.
// It returns the addresses to move on to, if the detour's server keeps failing.
func (r *Router) judge(detour *path, usualErr error, passed time.Duration) map[string]rank {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.path != detour {
		return nil
	}
	if usualErr != nil {
		r.usualErr = usualErr
	}
	holdDown := leastHoldDown
	if detour.began.Sub(r.returned) < longestHoldDown {
		holdDown = min(2*r.holdDown, longestHoldDown)
	}
	switch {
	case usualErr == nil && (passed >= holdDown || detour.failing()):
		r.usualErr, r.holdDown, r.returned = nil, holdDown, time.Now()
		r.moveTo(r.usual)
	case detour.failing():
		r.shunned[detour.address] = time.Now()
		ranks := r.ranks()
		maps.DeleteFunc(ranks, func(_ string, other rank) bool { return other == shunned })
		return ranks
	}
	return nil
}

// failing is called with the Router's mu held.
func (p *path) failing() bool {
	return p.open == 0 && !p.unanswered.IsZero() && time.Since(p.unanswered) >= failingLimit
}
