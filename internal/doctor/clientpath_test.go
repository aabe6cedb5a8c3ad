package doctor

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// probe has every path answer, but for what change does to it.
func (c cluster) probe(change func(from string, p *survey.Path)) {
	c.Probe.Value = &survey.Probe{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default"}}}
	for _, node := range []string{"n1", "n2"} {
		all := []survey.Path{{Via: survey.ViaResolvConf, Protocol: udp}}
		for _, protocol := range []corev1.Protocol{udp, tcp} {
			all = append(all, survey.Path{Via: survey.ViaService, Protocol: protocol},
				survey.Path{Via: survey.ViaReplica, Replica: "a", Protocol: protocol}, survey.Path{Via: survey.ViaReplica, Replica: "b", Protocol: protocol})
		}
		for i := range all {
			all[i].Cluster, all[i].Outside = survey.Tally{Asked: 8}, survey.Tally{Asked: 2}
			change(node, &all[i])
		}
		c.Probe.Value.Nodes = append(c.Probe.Value.Nodes, survey.NodeProbe{Node: node, Paths: all})
	}
}

func TestTheLayerFollowsFromThePaths(t *testing.T) {
	loses := func(where func(from string, p *survey.Path) bool) func(cluster) {
		return func(c cluster) {
			c.probe(func(from string, p *survey.Path) {
				if where(from, p) {
					p.Cluster.Lost, p.Outside = 8, survey.Tally{}
				}
			})
		}
	}
	// The Service loses the share of the replica a.
	withoutA := func(from ...string) func(cluster) {
		return func(c cluster) {
			c.probe(func(node string, p *survey.Path) {
				if p.Replica != "b" && (node == from[0] || len(from) > 1) {
					p.Cluster.Lost = map[bool]int{true: 8, false: 4}[p.Replica == "a"]
				}
			})
		}
	}
	noOutside := func(where func(p *survey.Path) bool) func(cluster) {
		return func(c cluster) {
			c.probe(func(_ string, p *survey.Path) {
				if where(p) {
					p.Outside.Lost = 2
				}
			})
		}
	}
	path := []string{"error client-path"}
	runScenarios(t, map[string]scenario{
		"no probe":    {cause: func(cluster) {}, says: []string{"was not tested: --probe does that.\nNo problems found."}},
		"all is well": {cause: loses(func(string, *survey.Path) bool { return false }), says: []string{"tested from 2 of 2 nodes"}},
		"kube-proxy": {loses(func(from string, p *survey.Path) bool { return from == "n2" && p.Via != survey.ViaReplica }), path,
			[]string{"] Node n2\n", "kube-proxy there", "!tested from"}},
		"the pod network": {withoutA("n2"), path, []string{"Pods on node n2 cannot reach the replicas on node n1", "!kube-proxy"}},
		"a replica hangs": {func(c cluster) {
			withoutA("n1", "n2")(c)
			c.first.Answers = survey.Read[[]survey.Answer]{Err: errors.New("no answer within 5s")}
		}, append(path, "warning check-skipped"), []string{"] Pod kube-system/a\n  The replica on node n1 is Ready, but fails", "!pod network"}},
		"a policy for other clients": {func(c cluster) {
			loses(func(string, *survey.Path) bool { return true })(c)
			c.addPolicy("kube-system", "{policyTypes: [Ingress], ingress: [{from: [{namespaceSelector: {matchLabels: {team: a}}}]}]}")
		}, []string{"error network-policy"}, []string{"likeliest cause is a NetworkPolicy: kube-system/policy"}},
		"the kubelet's clusterDNS": {loses(func(_ string, p *survey.Path) bool { return p.Via == survey.ViaResolvConf }), path, []string{"clusterDNS on n1 is 10.96.0.10"}},
		"the upstream":             {noOutside(func(*survey.Path) bool { return true }), []string{"error no-upstream"}, []string{"Each of 2 replicas"}},
		"the upstream over TCP":    {noOutside(func(p *survey.Path) bool { return p.Protocol == tcp }), []string{"warning no-upstream"}, nil},
		"a node cache's upstream":  {noOutside(func(p *survey.Path) bool { return p.Via == survey.ViaResolvConf }), path, nil},
		"a pod that did not start": {func(c cluster) {
			c.probe(func(string, *survey.Path) {})
			c.Probe.Value.Nodes[1] = survey.NodeProbe{Node: "n2", Err: errors.New("ErrImagePull")}
		}, []string{"warning check-skipped"}, []string{"not tested from node n2", "ErrImagePull", "tested from 1 of 2 nodes"}},
	})
}
