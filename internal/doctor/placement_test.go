package doctor

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

func (c cluster) taintSecondNode(key string, effect corev1.TaintEffect) {
	c.Nodes.Value[1].Spec.Taints = []corev1.Taint{{Key: key, Effect: effect}}
}

func TestReplicaPlacement(t *testing.T) {
	together := func(also func(cluster)) func(cluster) {
		return func(c cluster) {
			c.Pods.Value[1].Spec.NodeName = "n1"
			also(c)
		}
	}
	colocated := []string{"warning replicas-colocated"}
	runScenarios(t, map[string]scenario{
		"together":                 {together(func(cluster) {}), colocated, []string{`"matchLabelKeys":["pod-template-hash"]`}},
		"the other node tainted":   {cause: together(func(c cluster) { c.taintSecondNode("gpu", corev1.TaintEffectNoSchedule) })},
		"only by preference":       {together(func(c cluster) { c.taintSecondNode("gpu", corev1.TaintEffectPreferNoSchedule) }), colocated, nil},
		"the other node not ready": {cause: together(func(c cluster) { c.Nodes.Value[1].Status.Conditions = nil })},
		"a single replica":         {func(c cluster) { c.Pods.Value, c.Replicas = c.Pods.Value[:1], c.Replicas[:1] }, colocated, []string{"scale deployment/coredns --replicas=2"}},
		"a budget for others": {func(c cluster) { c.Budgets.Value[0].Spec.Selector.MatchLabels = map[string]string{"app": "web"} },
			[]string{"warning no-disruption-budget"}, []string{"--selector=k8s-app=kube-dns"}},
		"scaled to nothing": {func(c cluster) {
			c.Pods.Value, c.Replicas, c.Endpoints.Value = nil, nil, nil
			c.Deployments.Value = []appsv1.Deployment{{ObjectMeta: metav1.ObjectMeta{Name: "coredns"}, Spec: appsv1.DeploymentSpec{Replicas: new(int32(0))}}}
			c.Deployments.Value[0].Spec.Template.Labels = dnsLabels
		}, []string{"error no-endpoints"}, []string{"scale deployment/coredns --replicas=2"}},
		"more replicas than were read": {func(c cluster) { c.Replicas = c.Replicas[:1] }, []string{"info check-skipped"}, []string{"--max-replicas=2"}},
	})
}

// addDaemonSet makes one whose controller has put pods on the nodes.
func (c cluster) addDaemonSet(nodes ...string) *survey.DaemonSet {
	set := survey.DaemonSet{DaemonSet: &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "agent", Namespace: "kube-system", UID: "agent"}}}
	set.Status.DesiredNumberScheduled = int32(len(nodes))
	for _, node := range nodes {
		owner := metav1.OwnerReference{UID: set.UID, Controller: new(true)}
		set.Pods.Value = append(set.Pods.Value, corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{owner}}, Spec: corev1.PodSpec{NodeName: node}})
	}
	c.DaemonSets.Value = append(c.DaemonSets.Value, set)
	return &c.DaemonSets.Value[0]
}

func TestDaemonSets(t *testing.T) {
	warning := []string{"warning daemonset-unscheduled"}
	runScenarios(t, map[string]scenario{
		"tainted after its pod came": {cause: func(c cluster) {
			c.addDaemonSet("n1", "n2")
			c.taintSecondNode("gpu", corev1.TaintEffectNoSchedule)
		}},
		"kept off the control plane": {func(c cluster) {
			c.addDaemonSet("n1")
			c.taintSecondNode("node-role.kubernetes.io/control-plane", corev1.TaintEffectNoSchedule)
		}, []string{"info daemonset-unscheduled"}, []string{`"tolerations":[{"key":"node-role.kubernetes.io/control-plane","operator":"Exists","effect":"NoSchedule"}]`}},
		"a cordon excludes no daemon": {func(c cluster) {
			c.addDaemonSet("n1")
			c.taintSecondNode(corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule)
		}, warning, []string{"nothing excludes these nodes, yet they have no pod: n2"}},
		"meant for other nodes": {func(c cluster) { c.addDaemonSet().Spec.Template.Spec.NodeSelector = map[string]string{"os": "it's"} },
			warning, []string{`-p '{"spec":{"template":{"spec":{"nodeSelector":{"os":null}}}}}'`}},
		"the node resolver with no pod": {func(c cluster) {
			c.addDaemonSet().Labels = map[string]string{"app.kubernetes.io/name": "loopguard", "app.kubernetes.io/component": "node"}
		}, []string{"error daemonset-unscheduled"}, []string{"no controller is acting"}},
		"a pod that does not fit": {func(c cluster) {
			c.addDaemonSet("n1", "n2").Pods.Value[1].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no free ports"}}
		}, warning, []string{"for n2 cannot be scheduled: no free ports"}},
		"named but nowhere": {func(c cluster) { c.NamedDaemonSets = []survey.NamedDaemonSet{{Namespace: "kube-system", Name: "typo"}} },
			[]string{"error daemonset-unscheduled"}, []string{"in any namespace"}},
	})
}

func TestVolumes(t *testing.T) {
	volume := func(source corev1.PersistentVolumeSource) func(cluster) {
		return func(c cluster) {
			c.Volumes.Value = []corev1.PersistentVolume{{Spec: corev1.PersistentVolumeSpec{
				PersistentVolumeSource: source, ClaimRef: &corev1.ObjectReference{Namespace: "data", Name: "claim"}}}}
		}
	}
	nfs := func(server string) func(cluster) {
		return volume(corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: server}})
	}
	csi := volume(corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{VolumeAttributes: map[string]string{"source": "//nfs.data.svc.cluster.local/share"}}})
	warning := []string{"warning node-cannot-resolve"}
	runScenarios(t, map[string]scenario{
		"a full name":     {nfs("NFS.data.svc.cluster.local."), warning, []string{"address, 10.96.7.7,"}},
		"a short name":    {nfs("nfs"), warning, nil},
		"a hostile name":  {nfs("$(x) y.svc"), warning, []string{"getent hosts -- '$(x) y.svc'"}},
		"an outside name": {cause: nfs("nfs.example.test")},
		"an address":      {cause: nfs("[2001:db8::1]")},
		"an iSCSI portal": {volume(corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "nfs.data:3260"}}), warning, nil},
		"a CSI driver":    {cause: csi},
		"the node resolver": {cause: func(c cluster) {
			nfs("nfs.data.svc.cluster.local")(c)
			set := c.addDaemonSet("n1", "n2")
			set.Labels, set.Status.NumberReady = map[string]string{"app.kubernetes.io/name": "loopguard", "app.kubernetes.io/component": "node"}, 2
		}},
		"a CSI driver that failed": {func(c cluster) {
			csi(c)
			c.PendingPods.Value = []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Namespace: "data", UID: "reader"}, Spec: corev1.PodSpec{NodeName: "n2",
				Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "claim"}}}}}}}
			c.MountEvents.Value = []corev1.Event{{InvolvedObject: corev1.ObjectReference{UID: "reader"}, Message: "mount error: could not resolve address for nfs.data.svc.cluster.local"}}
		}, []string{"error node-cannot-resolve"}, []string{"Node n2 cannot resolve"}},
	})
}
