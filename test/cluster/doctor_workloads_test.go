//go:build cluster && linux

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
)

func idleDaemonSet(namespace, name, podSpec string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: %[1]s, name: %[2]s, labels: {test: doctor}},
 spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}},
  spec: {%[3]s, terminationGracePeriodSeconds: 0, containers: [{name: idle, image: "local.test/pause:1"}]}}}}
`, namespace, name, podSpec)
}

const nfsVolumes = `---
{apiVersion: v1, kind: Pod, metadata: {name: reader, labels: {test: doctor}},
 spec: {nodeName: n1, terminationGracePeriodSeconds: 0, containers: [{name: idle, image: "local.test/pause:1", volumeMounts: [{name: data, mountPath: /data}]}],
  volumes: [{name: data, nfs: {server: nfs.default.svc.cluster.local, path: /}}]}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: in-stub-domain, labels: {test: doctor}},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], nfs: {server: nas.corp.example, path: /}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: outside, labels: {test: doctor}},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], nfs: {server: nas.example.test, path: /}}}
`

func (r doctorRun) workloads(t *testing.T) {
	r.kubectl(t, "taint", "node", "n2", "dedicated=gpu:NoSchedule")
	t.Cleanup(func() {
		r.kubectl(t, "delete", "daemonsets,pods,persistentvolumes", "-A", "-l", "test=doctor", "--wait=false")
		r.kubectl(t, "taint", "node", "n2", "dedicated-")
	})
	r.apply(t, nfsVolumes+
		idleDaemonSet("kube-system", "tainted", "hostNetwork: true")+
		idleDaemonSet("kube-system", "selective", "nodeSelector: {disk: ssd}")+
		idleDaemonSet("kube-system", "refused", "serviceAccountName: nobody")+
		idleDaemonSet("default", "astray", "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
			"{nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [moon]}]}]}}}"))
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.DaemonSetUnscheduled, finding.Warning, "kube-system/tainted", "only 1 of 2 nodes", "taint dedicated=gpu:NoSchedule is not tolerated: n2")
		d.expect(t, finding.DaemonSetUnscheduled, finding.Warning, "kube-system/selective", "no pod", "nodeSelector disk=ssd does not match: n1, n2")
		d.expect(t, finding.DaemonSetUnscheduled, finding.Warning, "kube-system/refused", "pod creation is refused", `"nobody" not found`)
		d.expect(t, finding.DaemonSetUnscheduled, finding.Error, "default/astray", "node affinity (zone In moon) does not match: n1, n2")
		d.expect(t, finding.DaemonSetUnscheduled, finding.Info, "is in namespace default, not in kube-system")
		d.expect(t, finding.NodeCannotResolve, finding.Error, "Pod default/reader", "Node n1 cannot resolve", "Failed to resolve server")
		d.expect(t, finding.NodeCannotResolve, finding.Warning, "in-stub-domain", "stub domain corp.example. ")
		d.lacks(t, finding.NodeCannotResolve, "outside")
	}, "--daemonset", "astray")
	r.paste(t, d.expect(t, finding.DaemonSetUnscheduled, finding.Warning, "kube-system/selective"), func() {
		r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.lacks(t, finding.DaemonSetUnscheduled, "selective") })
	})

	defer r.pauseControllers(t)()
	r.apply(t, idleDaemonSet("kube-system", "ignored", "tolerations: [{operator: Exists}]"))
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.DaemonSetUnscheduled, finding.Warning, "kube-system/ignored", "no controller is acting on it")
	})
}

// pauseControllers stops the cluster's controller manager until resume is called.
func (c *testCluster) pauseControllers(t *testing.T) (resume func()) {
	pid, err := os.ReadFile(filepath.Join(c.state, "cp", "kube-controller-manager.pid"))
	require.NoError(t, err)
	signal := func(name string) {
		c.on(t, "cp", "sh", "-c", `kill -s "$0" "$1"`, name, strings.TrimSpace(string(pid)))
	}
	signal("STOP")
	return func() { signal("CONT") }
}
