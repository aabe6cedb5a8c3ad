package survey

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// Of three upstreams chosen at random, one at least then gets three.
	trialQueries = 7
	// forward's health check of a silent upstream fails once in this time.
	healthCheckRound = 2 * time.Second
)

// HealthCheckFailures is the metric that rises for as long as forward gets no reply from an upstream.
const HealthCheckFailures = "coredns_proxy_healthcheck_failures_total"

// Plan says which outside queries are safe and worth sending. Only the analyzers can tell, so it is made from a snapshot.
type Plan struct {
	Trials map[string][]string // zones to ask in, by the name of a replica's pod
	// NoOutside is why the probe may not ask for an outside name. It is empty if it may.
	NoOutside string
}

// Trial is what happened when a replica was asked for outside names. Counters alone cannot tell a present fault from a past one.
type Trial struct {
	Zones   map[string]*Tally
	Metrics Metrics // afterwards; nil if the replica has none
}

func (s *surveyor) runTrials(ctx context.Context, plan Plan) {
	var group sync.WaitGroup
	for _, r := range s.snapshot.Replicas {
		if zones := plan.Trials[r.Pod.Name]; len(zones) > 0 {
			group.Go(func() { r.Trial = read(s.runTrial(ctx, r, zones)) })
		}
	}
	group.Wait()
}

func (s *surveyor) runTrial(ctx context.Context, r *Replica, zones []string) (*Trial, error) {
	trial, start := &Trial{Zones: map[string]*Tally{}}, time.Now()
	var queries []query
	for _, zone := range zones {
		trial.Zones[zone] = &Tally{}
		for range trialQueries {
			queries = append(queries, query{s.dnsPort(r), uncached(zone), trial.Zones[zone]})
		}
	}
	if err := s.askAll(ctx, r.Pod, queries, outsidePatience); err != nil {
		return nil, err
	}
	if r.Metrics.Value == nil {
		return trial, nil
	}
	if len(r.Metrics.Value.Raised(HealthCheckFailures)) > 0 || slices.ContainsFunc(queries, func(q query) bool { return q.tally.Lost > 0 }) {
		pause(ctx, healthCheckRound-time.Since(start))
	}
	var err error
	if trial.Metrics, err = s.readMetrics(ctx, r.Pod, metricsPort(r)); err != nil {
		return nil, err
	}
	return trial, nil
}
