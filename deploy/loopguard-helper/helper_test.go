package main

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestOwnAddressIsLeftOutHoweverItIsWritten(t *testing.T) {
	for _, tc := range []struct{ own, in, want string }{
		{"10.0.0.1", "nameserver 10.0.0.1\nnameserver 10.0.0.11\n", "# nameserver 10.0.0.1\nnameserver 10.0.0.11\n"},
		{"10.0.0.1", "search lan\r\nnameserver\t10.0.0.1 # us\r\nnameserver 10.0.0.1", "search lan\r\n# nameserver\t10.0.0.1 # us\r\n# nameserver 10.0.0.1"},
		{"10.0.0.1", "nameserver ::ffff:10.0.0.1\n", "# nameserver ::ffff:10.0.0.1\n"},
		{"fd00::1", "nameserver FD00:0::1\nnameserver fd00::2\n", "# nameserver FD00:0::1\nnameserver fd00::2\n"},
		{"10.0.0.1", "", ""},
	} {
		assert.Equal(t, tc.want, string(withoutNameserver([]byte(tc.in), netip.MustParseAddr(tc.own))))
	}
}

func TestOtherNameserversCommand(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
	require.ErrorContains(t, run([]string{"other-nameservers", from, to, "10.0.0.1"}), from)
	require.NoError(t, os.WriteFile(from, []byte("nameserver 10.0.0.1\n"), 0o644))
	require.ErrorContains(t, run([]string{"other-nameservers", from, to, "n1"}), "the node's address")
	require.ErrorContains(t, run([]string{"other-nameservers", from}), "usage")
	require.NoError(t, run([]string{"other-nameservers", from, to, "10.0.0.1"}))
	written, err := os.ReadFile(to)
	require.NoError(t, err)
	assert.Equal(t, "# nameserver 10.0.0.1\n", string(written))
}

func TestWhenAReplicaMoves(t *testing.T) {
	type state struct {
		pods  []corev1.Pod
		nodes []corev1.Node
	}
	taint := func(s *state, effect corev1.TaintEffect) {
		s.nodes[1].Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: effect}}
	}
	for name, tc := range map[string]struct {
		change func(*state)
		moves  bool
	}{
		"together, with a free node": {func(*state) {}, true},
		"apart":                      {func(s *state) { s.pods[1].Spec.NodeName = "n2" }, false},
		"one node":                   {func(s *state) { s.nodes = s.nodes[:1] }, false},
		"three on two nodes":         {func(s *state) { s.pods = append(s.pods, replicaOn("n2")) }, false},
		"three and one":              {func(s *state) { s.pods = append(s.pods, replicaOn("n2"), replicaOn("n1")) }, true},
		"a replica is not ready":     {func(s *state) { s.pods[1].Status.Conditions = nil }, false},
		"a replica is terminating":   {func(s *state) { s.pods[1].DeletionTimestamp = &metav1.Time{} }, false},
		"a rollout":                  {func(s *state) { s.pods[1].Labels = map[string]string{"pod-template-hash": "new"} }, false},
		"the free node is cordoned":  {func(s *state) { s.nodes[1].Spec.Unschedulable = true }, false},
		"the free node is down":      {func(s *state) { s.nodes[1].Status.Conditions[0].Status = corev1.ConditionUnknown }, false},
		"the free node is tainted":   {func(s *state) { taint(s, corev1.TaintEffectNoSchedule) }, false},
		"its taint is a preference":  {func(s *state) { taint(s, corev1.TaintEffectPreferNoSchedule) }, true},
		"its taint is tolerated": {func(s *state) {
			taint(s, corev1.TaintEffectNoExecute)
			s.pods[0].Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}, true},
		"the free node is not selected": {func(s *state) { s.pods[0].Spec.NodeSelector = map[string]string{"dns": "yes"} }, false},
		"a failed pod is still listed there": {func(s *state) {
			s.pods = append(s.pods, corev1.Pod{Spec: corev1.PodSpec{NodeName: "n2"}, Status: corev1.PodStatus{Phase: corev1.PodFailed}})
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := state{[]corev1.Pod{replicaOn("n1"), replicaOn("n1")}, []corev1.Node{readyNode("n1"), readyNode("n2")}}
			tc.change(&s)
			pod, _ := replicaToMove(s.pods)
			assert.Equal(t, tc.moves, pod != nil && emptierNode(pod, s.pods, s.nodes) == "n2")
		})
	}
}

func replicaOn(node string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"pod-template-hash": "old"}},
		Spec:       corev1.PodSpec{NodeName: node},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

func readyNode(name string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func TestEndpointsAreToldApart(t *testing.T) {
	var slice discoveryv1.EndpointSlice
	require.NoError(t, yaml.UnmarshalStrict([]byte(`
ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 9153, protocol: TCP}]
endpoints:
  - {addresses: [10.0.0.1], targetRef: {name: dns-7d9c6b5f4d-abcde}}
  - {addresses: [10.0.0.2], targetRef: {name: dns-7d9c6b5f4d-fghij}, conditions: {ready: false}}
  - {addresses: [10.0.0.3], targetRef: {name: dns-two-7d9c6b5f4d-abcde}}`), &slice))
	ours, others := release{deployment: "dns"}.split([]discoveryv1.EndpointSlice{slice})
	require.Equal(t, []endpoint{{"dns-7d9c6b5f4d-abcde", "udp", "10.0.0.1:53"}, {"dns-7d9c6b5f4d-abcde", "tcp", "10.0.0.1:53"}}, ours)
	require.Len(t, others, 2)
}

func TestTheKubeletsDomainIsAskedToo(t *testing.T) {
	names := func(search ...string) (names []string) {
		for _, q := range questionsFor("Cluster.Local", search, []string{"a.test"}) {
			names = append(names, q.name)
		}
		return names
	}
	require.Equal(t, []string{"kubernetes.default.svc.cluster.local.", "a.test."}, names("kube-system.svc.cluster.local", "svc.cluster.local"))
	require.Equal(t, []string{"kubernetes.default.svc.cluster.local.", "kubernetes.default.svc.corp.test.", "a.test."}, names("svc.corp.test", "corp.test"))
}
