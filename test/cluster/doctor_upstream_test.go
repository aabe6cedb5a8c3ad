//go:build cluster && linux

package cluster

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// spareDNS answers as upstreamDNS does, once startSpare has run.
const spareDNS = "172.30.0.55"

func (c *testCluster) startSpare(t *testing.T) {
	c.on(t, "lan", "ip", "address", "replace", spareDNS+"/24", "dev", "br0")
	mustRun(t, c.script("start-outside", "spare", spareDNS))
	t.Cleanup(func() { mustRun(t, c.script("stop", "lan", "spare")) })
}

// faultyUpstream takes upstreamDNS's place.
type faultyUpstream struct {
	rcode, delay atomic.Int64
	fromDoctor   atomic.Int64
	stop         func()
}

func (u *faultyUpstream) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	if strings.HasPrefix(query.Question[0].Name, survey.OwnLabel) {
		u.fromDoctor.Add(1)
	}
	time.Sleep(time.Duration(u.delay.Load()))
	_ = w.WriteMsg(new(dns.Msg).SetRcode(query, int(u.rcode.Load())))
}

func (c *testCluster) replaceUpstream(t *testing.T) *faultyUpstream {
	c.killUpstream(t)
	var packets net.PacketConn
	var streams net.Listener
	require.NoError(t, c.inNetworkOf("lan", func() (err error) {
		if packets, err = net.ListenPacket("udp", upstreamDNS+":53"); err == nil {
			streams, err = net.Listen("tcp", upstreamDNS+":53")
		}
		return err
	}))
	u := &faultyUpstream{}
	u.rcode.Store(dns.RcodeNameError)
	var servers []*dns.Server
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: streams}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc, servers = u, func() { close(started) }, append(servers, server)
		go func() { _ = server.ActivateAndServe() }()
		<-started
	}
	u.stop = once(t, func() {
		for _, server := range servers {
			assert.NoError(t, server.Shutdown())
		}
	})
	return u
}

// askEachReplica is a client that has not noticed yet, and does not wait for the answers.
func (c *testCluster) askEachReplica(t require.TestingT) {
	for _, node := range nodes {
		_, ip := c.replicaOn(t, node)
		go func() { _, _ = c.ask(node, ip, uncachedName(), dns.TypeA) }()
	}
}

func (r doctorRun) upstreams(t *testing.T) {
	r.startSpare(t)
	u := r.replaceUpstream(t)
	// New pods, since the counters of the old ones remember the upstream's change.
	r.recreateReplicas(t, nodes...)
	r.awaitHealthy(t)
	require.Zero(t, u.fromDoctor.Load(), "with no sign of trouble, doctor asks for no outside name")

	u.delay.Store(int64(400 * time.Millisecond))
	r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		defer r.askEachReplica(t)
		d.expect(t, finding.SlowUpstream, finding.Warning, upstreamDNS, "nodes n1, n2")
		d.only(t, finding.SlowUpstream, finding.KubeadmUpgradeHazard)
	})
	u.delay.Store(0)

	failing := func() finding.Entry {
		t.Helper()
		return r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			defer r.askEachReplica(t)
			d.expect(t, finding.NoUpstream, finding.Error, "Deployment kube-system/coredns", "nodes n1, n2", upstreamDNS+":53")
			d.lacks(t, finding.ForwardLoop, "")
		}).expect(t, finding.NoUpstream, finding.Error)
	}
	for _, rcode := range []int64{dns.RcodeServerFailure, dns.RcodeRefused} {
		u.rcode.Store(rcode)
		failing()
		if rcode == dns.RcodeRefused {
			r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
				d.expect(t, finding.NoUpstream, finding.Error)
				d.lacks(t, finding.ClientPath, "")
			})
		}
		u.rcode.Store(dns.RcodeNameError)
		r.awaitHealthy(t)
	}

	u.stop()
	r.firewall(t, "lan", "filter", []string{"INPUT", "-d", upstreamDNS, "-j", "DROP"})
	r.paste(t, relief(t, failing(), spareDNS), func() {
		r.awaitRollout(t, "deployment/coredns")
		r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			defer r.askEachReplica(t)
			d.only(t, finding.NoUpstream, finding.KubeadmUpgradeHazard)
		})
		r.awaitPods(t, dnsPods, 2)
		r.awaitDNS(t)
	})
}

// deadFallback is a loop that nothing can work around. On stock CoreDNS, stubLoop covers it.
func (r doctorRun) deadFallback(t *testing.T) {
	r.startSpare(t)
	u := r.replaceUpstream(t)
	for _, node := range nodes {
		r.setResolvConf(t, node, "nameserver 127.0.0.53\n")
		t.Cleanup(func() { r.setResolvConf(t, node, healthyResolv) })
	}
	r.recreateReplicas(t, nodes...)
	r.probeUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.ForwardLoop, finding.Warning, "nodes n1, n2", "answers from the fallback")
		d.expect(t, finding.CheckSkipped, finding.Info, "asked for no outside name", "loop")
		assert.Len(t, d, 2, "%s", d)
	})
	require.Zero(t, u.fromDoctor.Load())

	u.stop()
	d := r.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		defer r.askEachReplica(t)
		d.expect(t, finding.ForwardLoop, finding.Error, "nodes n1, n2")
		d.expect(t, finding.NoUpstream, finding.Error, "the fallback "+upstreamDNS+":53 is down", "nodes n1, n2")
	})
	r.paste(t, relief(t, d.expect(t, finding.ForwardLoop, finding.Error), spareDNS), func() {
		r.awaitRollout(t, "deployment/coredns")
		r.awaitPods(t, dnsPods, 2)
		r.awaitDNS(t)
	})
}
