//go:build cluster && linux

package cluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/test/harness"
)

// networkOf returns a pod's network namespace, as a host for inNetworkOf.
func networkOf(t *testing.T, pod corev1.Pod) string {
	id := containerID(pod)
	files, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, file := range files {
		if groups, _ := os.ReadFile(file); strings.Contains(string(groups), id) {
			return filepath.Join(filepath.Dir(file), "ns", "net")
		}
	}
	require.FailNow(t, "no process", pod.Name)
	return ""
}

// lameZoneServer answers as the usual upstream does, and is silent for lame.test.
func (c *testCluster) lameZoneServer(t *testing.T, address string) {
	var conn net.PacketConn
	require.NoError(t, c.inNetworkOf("lan", func() (err error) {
		conn, err = net.ListenPacket("udp", address)
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
			if name := r.Question[0].Name; !dns.IsSubDomain("lame.test.", name) {
				m := new(dns.Msg).SetReply(r)
				m.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 30}, A: net.ParseIP(outsideIP)}}
				_ = w.WriteMsg(m)
			}
		}))
	}()
}

func TestOnePodFloods(t *testing.T) {
	c := freshCluster(t)
	c.lameZoneServer(t, upstreamDNS+":5353")
	c.kubectl(t, "scale", "deployment/coredns", "--replicas=0")
	mustRun(t, c.helmUpgrade(t, "--set", "replicas=1,fairShare=true,events=true,stubDomains.test={"+upstreamDNS+":5353}"))
	t.Cleanup(func() { c.kubectl(t, "delete", "pods", "-l", "test=flood") })
	for _, name := range []string{"noisy", "quiet"} {
		c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: kube-system, labels: {test: flood}},
 spec: {terminationGracePeriodSeconds: 0, containers: [{name: idle, image: "local.test/pause:1"}]}}`, name))
	}
	pods, replica := c.awaitPods(t, "test=flood", 2), c.awaitPods(t, dnsPods, 1)[0]
	require.Equal(t, "170Mi", replica.Spec.Containers[0].Resources.Limits.Memory().String())
	noisy, quiet := pods[0], networkOf(t, pods[1])
	eventually(t, func(t *assert.CollectT) { assert.NoError(t, c.resolves(quiet, clusterDNS, uncachedName(), outsideIP)) })
	var senders []net.Conn
	require.NoError(t, c.inNetworkOf(networkOf(t, noisy), func() error {
		senders = harness.Senders(t, clusterDNS+":53", "")
		return nil
	}))
	answered := func() int {
		got := harness.Tally(200, 25*time.Millisecond, func() harness.Who {
			return harness.Who(fmt.Sprint(c.resolves(quiet, clusterDNS, uncachedName(), outsideIP) == nil))
		})
		t.Logf("%d of the quiet pod's 200 queries were answered", got["true"])
		return got["true"]
	}

	stop := harness.Flood(t, senders, "lame.test", 2000)
	c.awaitEvent(t, replica, `Overload .*max_concurrent 1000 .*`+noisy.Status.PodIP+`.*lame\.test`)
	// The bounds are loose, since another cluster shares the machine.
	eventually(t, func(t *assert.CollectT) { assert.GreaterOrEqual(t, answered(), 190) })
	require.Positive(t, c.metricSum(t, replica.Status.PodIP, "coredns_loopguard_queries_total", map[string]string{"action": "reserve"}))
	stop()

	stop = harness.Blast(t, senders, clusterName)
	eventually(t, func(t *assert.CollectT) { assert.GreaterOrEqual(t, answered(), 180) })
	stop()
	log := c.kubectl(t, "logs", replica.Name)
	require.Regexp(t, `code=overload reason=socket server=dns://:53 from=`+noisy.Status.PodIP+` zones=cluster\.local\.`, log)
	require.NotContains(t, log, "code=configuration")
	require.Zero(t, c.awaitPods(t, dnsPods, 1)[0].Status.ContainerStatuses[0].RestartCount)
}
