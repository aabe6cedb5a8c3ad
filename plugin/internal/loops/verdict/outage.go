package verdict

import "github.com/loopguard/loopguard/internal/advice"

// Outage is the verdict that an upstream or fallback is down.
type Outage struct {
	Forward, Upstream string // as in Key
	Reason            advice.DownReason
	Detail            string // TLS's own words
	// Partial: it may still answer some names. It has some in its cache; or it rejects
	// queries promptly and has never answered one, so it may know names that nobody has asked for.
	Partial bool
	// Recovering: it answers again, but has not done so for long enough.
	Recovering bool
}
