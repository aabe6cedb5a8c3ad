package report

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/api/detour"
)

// quietReload is how long a reload may take to sync again without a word.
const quietReload = 7 * time.Second

// API logs and exports the API sync of one block, and its way to the API. Only one goroutine may call Update.
type API struct {
	collector *Collector
	site      Site
	zone      string
	address   string
	out       Output
	status    atomic.Pointer[apisync.Status]
	onDetour  atomic.Bool
	onSaved   atomic.Bool

	state                     apisync.State     // as last logged
	told                      []apisync.Problem // in this state
	failing                   bool              // a fault has been told, and its end has not
	since, logged, quietUntil time.Time
	detours, saved            journal[string]
}

// AddAPI starts exporting, until Close. In a reload, before is the block's last state, and created is when the reload began.
func (c *Collector) AddAPI(site Site, zone, address string, out Output, before apisync.State, created time.Time) *API {
	a := &API{collector: c, site: site, zone: zone, address: address, out: out, failing: before != "" && before != apisync.Synced, detours: journal[string]{}, saved: journal[string]{}}
	a.status.Store(&apisync.Status{State: apisync.Syncing})
	if before == apisync.Synced {
		a.state, a.quietUntil = apisync.Synced, created.Add(quietReload)
		a.status.Store(&apisync.Status{State: apisync.Synced})
	}
	c.add(a)
	return a
}

// Close removes the series.
func (a *API) Close() { a.collector.remove(a) }

// State returns the exported state.
func (a *API) State() apisync.State { return a.status.Load().State }

// Update logs a new state or a new problem, and reminds of one that lasts. savedAsOf is zero unless answers come from saved data.
func (a *API) Update(status apisync.Status, way detour.Status, savedAsOf, now time.Time) {
	a.syncDetour(way, now)
	if !savedAsOf.IsZero() {
		status.State, a.quietUntil = apisync.Syncing, now
	}
	a.syncSaved(savedAsOf, now)
	if status.State == apisync.Syncing && len(status.Problems) == 0 && now.Before(a.quietUntil) {
		status.State = a.state
	}
	a.status.Store(&status)

	isNew := func(p apisync.Problem) bool { return !slices.Contains(a.told, p) }
	line := logline.New(logline.APISync, a.describe(status, way), "state", string(status.State), "api", a.address).
		With(problemFields(status.Problems)...).With("denied", strings.Join(status.Denied, ","))
	var lasted time.Duration
	switch {
	case status.State != a.state:
		a.state, a.told, a.since = status.State, nil, now
	case slices.ContainsFunc(status.Problems, isNew):
	case status.State != apisync.Synced && now.Sub(a.logged) >= RemindEvery:
		lasted = now.Sub(a.since)
	default:
		return
	}
	a.logged = now
	for _, problem := range status.Problems {
		if isNew(problem) {
			a.told = append(a.told, problem)
		}
	}
	switch {
	case len(status.Problems) > 0 || status.State == apisync.Stale:
		a.failing = true
		a.out.fault(line, lasted)
	case a.failing && status.State == apisync.Synced:
		a.failing = false
		a.out.recovery(line)
	default:
		a.out.Log.Info(line.String())
	}
}

func problemFields(problems []apisync.Problem) []string {
	var reasons, resources []string
	for _, problem := range problems {
		reasons, resources = append(reasons, string(problem.Reason)), append(resources, problem.Resource)
	}
	slices.Sort(reasons)
	return []string{"reasons", strings.Join(slices.Compact(reasons), ","), "resources", strings.Join(resources, ",")}
}

func (a *API) describe(status apisync.Status, way detour.Status) string {
	line := fmt.Sprintf("Kubernetes API %s is %s", a.address, status.State)
	if len(status.Problems) == 0 {
		return line + "."
	}
	var causes, fixes, resources []string
	for i, problem := range status.Problems {
		resources = append(resources, problem.Resource)
		if i+1 < len(status.Problems) && status.Problems[i+1].Failure == problem.Failure {
			continue
		}
		causes, resources = append(causes, fmt.Sprintf("%s: %s (%s)", strings.Join(resources, ", "), problem.Reason, problem.Detail)), nil
		if fix := problem.Reason.Fix(); !slices.Contains(fixes, fix) {
			fixes = append(fixes, fix)
		}
	}
	line += ": " + strings.Join(causes, "; ") + ". " + strings.Join(fixes, " ")
	if status.State == apisync.Stale {
		line += " Until then, answers about Services may be out of date."
	}
	if slices.ContainsFunc(status.Problems, func(p apisync.Problem) bool { return p.Reason.IsNetwork() }) {
		line += noDetour(way, status.State == apisync.Syncing && !a.onSaved.Load())
	}
	return line
}

func (a *API) sample() samples {
	all, status := samples{}, a.status.Load()
	set := func(value float64, f *family, values ...string) {
		for _, s := range a.site.series(f, append([]string{a.zone}, values...)...) {
			all[s] = value
		}
	}
	set(oneIf(a.onDetour.Load()), apiFallback)
	set(oneIf(a.onSaved.Load()), apiSnapshot)
	for _, state := range apisync.States {
		set(oneIf(state == status.State), apiState, string(state))
	}
	for resource, contact := range status.LastContact {
		set(float64(max(0, contact.Unix())), apiLastContact, resource)
		for _, reason := range advice.APIReasons {
			set(0, apiProblem, resource, string(reason))
		}
	}
	for _, problem := range status.Problems {
		set(1, apiProblem, problem.Resource, string(problem.Reason))
	}
	return all
}
