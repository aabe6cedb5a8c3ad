package doctor

import (
	"fmt"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{name: "loops in NodeLocal DNSCache", cluster: exam.nodeCacheLoops, needs: []*input{daemonSetsInput}})
}

func (e exam) nodeCacheLoops() []finding.Finding {
	var sightings []sighting
	for _, cache := range e.NodeCaches {
		l, found := e.exitOverLoop(cache)
		if !found && e.justStarted(cache) { // it has no readiness probe, so it is Ready until its next exit
			l, found = e.parseFatalLoop(cache, cache.Previous.Value)
		}
		switch {
		case found:
			sightings = append(sightings, sighting{e.nodeCacheLoop(cache, l), cache})
		case cache.Log.Err != nil:
			sightings = append(sightings, sighting{same(e.skippedRead("", "The log of NodeLocal DNSCache could not be read. Not checked: loops in it.", cache.Log.Err, logInput.permission)), cache})
		}
	}
	return merge(sightings)
}

func (e exam) nodeCacheLoop(cache *survey.Replica, l loop) fault {
	return func(g group) finding.Finding {
		f := finding.Finding{
			Code: finding.ForwardLoop, Severity: finding.Error, Evidence: l.evidence,
			Message: fmt.Sprintf("Forwarding loop in NodeLocal DNSCache on %s: queries for zone %q come back to the cache, so it exits, and pods that use it there have no DNS.", g.where(), l.zone),
			Fix:     []string{finding.Note("%s", advice.NodeCacheLoop(l.zone))},
		}
		for _, volume := range cache.Pod.Spec.Volumes {
			if volume.ConfigMap != nil && (volume.ConfigMap.Optional == nil || !*volume.ConfigMap.Optional) {
				f.Fix = append(f.Fix, e.kubectlHere("edit", "configmap", volume.ConfigMap.Name))
			}
		}
		f.Fix = append(append(f.Fix, e.workloadOwner(workload(cache.Pod), "")...), e.deletePods(g))
		return f
	}
}

// hasNodeCache reports whether NodeLocal DNSCache has a pod on a node, or on any if that is empty.
func (e exam) hasNodeCache(node string) bool {
	for _, set := range e.DaemonSets.Value {
		for _, pod := range set.OwnPods() {
			if set.IsNodeCache() && (node == "" || pod.Spec.NodeName == node) {
				return true
			}
		}
	}
	return false
}
