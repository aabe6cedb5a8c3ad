package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/api/detour"
)

func (a *API) syncDetour(way detour.Status, now time.Time) {
	a.onDetour.Store(way.Via != "")
	var faults []fault[string]
	switch {
	case way.Via != "":
		cause := apisync.FromError(way.UsualErr)
		f := newFault(logline.APIFallback,
			fmt.Sprintf("Kubernetes API %s cannot be reached: %s (%s). Using the API server's own address %s. %s",
				a.address, cause.Reason, cause.Detail, way.Via, advice.APIFallbackFix),
			fmt.Sprintf("Kubernetes API %s can be reached again, so %s is no longer used.", a.address, way.Via), "api", a.address)
		f.line = f.line.With("using", way.Via, "reason", string(cause.Reason))
		faults = append(faults, f)
	case way.UsualErr != nil:
		return // no address works, which is no recovery
	}
	for _, f := range a.detours.sync(a.out, faults, now) {
		a.out.recovery(f.ended)
	}
}

// noDetour says why there is none, for a client that gets no connection.
func noDetour(way detour.Status, hasNoData bool) string {
	var failures []string
	for _, failure := range way.Failures {
		failures = append(failures, fmt.Sprintf("%s (%s)", failure.Address, apisync.FromError(failure.Err).Detail))
	}
	switch {
	case len(failures) > 0:
		return " Its other addresses fail too: " + strings.Join(failures, ", ") + "."
	case way.Enabled && len(way.Others) == 0 && hasNoData: // so it has nothing to lose by the restart
		return " " + advice.NameAPIAddresses
	}
	return ""
}
