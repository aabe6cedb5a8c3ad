package verdict

import "github.com/loopguard/loopguard/internal/advice"

// Outage is the verdict that an upstream or fallback is down.
type Outage struct {
	Forward, Upstream string // as in Key
	Reason            advice.DownReason
	Detail            string // TLS's own words
	// Unproven: it rejects queries promptly and has yet to answer one, so it may know only names that nobody has asked for.
	Unproven bool
	// Recovering: it answers again, but has not done so for long enough.
	Recovering bool
}
