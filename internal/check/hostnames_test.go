package check

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/loopguard/loopguard/internal/finding"
)

func TestUpstreamNamesThatOnlyThisServerKnows(t *testing.T) {
	const service = "dns.tools.svc.cluster.local"
	for _, test := range []struct {
		upstream, other, nameserver string
		want                        finding.Severity
	}{
		{service, block(inPod), "192.0.2.53", finding.Error},
		{"tls://DNS.tools.svc.k8s.test.:853", "k8s.test {\nkubernetes\n}", "192.0.2.53", finding.Error},
		{service, block(inPod), "10.96.0.10", finding.Warning},
		{service + " {\nresolver 192.0.2.9\n}", block(inPod), "192.0.2.53", ""},
		{service, block("whoami"), "192.0.2.53", ""},
		{"ns.home.test", block("hosts {", "192.0.2.7 nas.home.test ns.home.test", "}"), "192.0.2.53", finding.Warning},
		{"a.ns.home.test", block("hosts {", "192.0.2.7 ns.home.test", "}"), "192.0.2.53", ""},
		{"ns.home.test", block("file db home.test"), "192.0.2.53", finding.Warning},
		{"ns.home.test", "home.test {\nloop\nforward . 192.0.2.7\n}", "192.0.2.53", finding.Warning},
		{"ns.lab.test", block("loop", "forward . 192.0.2.7"), "192.0.2.53", ""},
		{"dns.example", block("whoami"), "127.0.0.1", finding.Error},
		{"dns.example {\nresolver 127.0.0.1\n}", block("whoami"), "192.0.2.53", finding.Error},
		{"dns.example {\nresolver 127.0.0.1 192.0.2.9\n}", block("whoami"), "192.0.2.53", ""},
		{"dns.example", block("whoami"), "127.0.0.11", ""},
		{"localhost:54", block("whoami"), "127.0.0.1", ""},
		{"192.0.2.1:domain", block("whoami"), "127.0.0.1", ""},
	} {
		var want []string
		if test.want != "" {
			want = []string{string(test.want) + " corefile-invalid Corefile:3"}
		}
		input := source("Corefile", "lab.test {\nloop\nforward . "+test.upstream+"\n}\n"+test.other)
		assert.Equal(t, want, brief(run(t, input, nameservers(test.nameserver))), "%+v", test)
	}
}
