package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// probedPath is a path with the node that it starts from.
type probedPath struct {
	survey.Path
	from string
}

type paths []probedPath

// paths is empty without a probe.
func (e exam) paths(protocol corev1.Protocol) (all paths) {
	if e.Probe.Value == nil {
		return nil
	}
	for _, node := range e.Probe.Value.Nodes {
		for _, path := range node.Paths {
			if path.Protocol == protocol {
				all = append(all, probedPath{path, node.Node})
			}
		}
	}
	return all
}

func (ps paths) where(keep func(probedPath) bool) paths {
	return slices.DeleteFunc(slices.Clone(ps), func(p probedPath) bool { return !keep(p) })
}

func (ps paths) via(via survey.Via) paths {
	return ps.where(func(p probedPath) bool { return p.Via == via })
}
func (ps paths) from(node string) paths {
	return ps.where(func(p probedPath) bool { return p.from == node })
}
func (ps paths) lossy() paths { return ps.where(func(p probedPath) bool { return p.Cluster.Lost > 0 }) }
func (ps paths) clear() paths {
	return ps.where(func(p probedPath) bool { return p.Cluster.Lost == 0 })
}
func (ps paths) noOutside() paths {
	return ps.where(func(p probedPath) bool { return p.Outside.Dead() })
}

func (ps paths) nodes() (names []string) {
	for _, p := range ps {
		names = appendNew(names, p.from)
	}
	return names
}

func (e exam) pathsTo(r *survey.Replica, protocol corev1.Protocol) paths {
	return e.paths(protocol).where(func(p probedPath) bool { return p.Replica == r.Pod.Name })
}

func (e exam) cutOffFrom(r *survey.Replica, protocol corev1.Protocol) paths {
	return e.pathsTo(r, protocol).lossy()
}

func (e exam) probeLostAll() bool { return len(e.paths(udp)) > 0 && len(e.paths(udp).clear()) == 0 }

// quote shows the first few.
func (ps paths) quote() (lines []string) {
	const shown = 4
	for _, p := range ps[:min(len(ps), shown)] {
		tally, name, to := p.Cluster, p.Name, p.To
		if tally.Lost == 0 {
			tally, name = p.Outside, "an outside name"
		}
		if p.Via == survey.ViaReplica {
			to = p.Replica + " at " + to
		}
		lines = append(lines, fmt.Sprintf("from %s to %s over %s: %d of %d queries for %s failed (%s)", p.from, to, p.Protocol, tally.Lost, tally.Asked, name, tally.Symptom))
	}
	if len(ps) > shown {
		lines = append(lines, finding.Count(len(ps)-shown, "further path"))
	}
	return lines
}
