package check

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const inPod = "kubernetes cluster.local"

func nameservers(addresses ...string) string {
	return "nameserver " + strings.Join(addresses, "\nnameserver ") + "\n"
}

func TestPodOrElsewhere(t *testing.T) {
	const dropped = "warning resolv-conf-line resolv.conf:4"
	for _, test := range []struct {
		resolvConf     string
		pod, elsewhere []string
	}{
		{nameservers("127.0.0.11"), []string{"error forward-loop resolv.conf:1"}, []string{"warning forward-loop resolv.conf:1"}},
		{nameservers("192.0.2.1", "192.0.2.2", "192.0.2.3", "127.0.0.1"), []string{dropped}, []string{"warning forward-loop resolv.conf:4"}},
		{nameservers("::1", "::1", "::1", "192.0.2.1", "192.0.2.2"), []string{"error forward-loop resolv.conf:1", dropped}, []string{"warning forward-loop resolv.conf:1"}},
		{"\ufeff" + plainResolv, []string{"error no-upstream Corefile:4", "warning resolv-conf-line resolv.conf:1"}, nil},
	} {
		for line, want := range map[string][]string{inPod: test.pod, "cache": test.elsewhere, inPod + " { kubeconfig file }": test.elsewhere} {
			input := source("Corefile", block("loopguard", strings.Replace(line, "file }", "file\n}", 1), "forward . /etc/resolv.conf"))
			assert.Equal(t, want, brief(run(t, input, test.resolvConf)), "%s, %q", line, test.resolvConf)
		}
	}
}

func TestFixSuitsThePlace(t *testing.T) {
	const configMap = "kind: ConfigMap\ndata:\n  Corefile: |\n    . {\n    loop\n    forward . /etc/resolv.conf\n    }\n"
	for text, namesKubelet := range map[string]bool{
		configMap: true,
		block("loop", inPod, "forward . /etc/resolv.conf"): true,
		block("loop", "forward . /etc/resolv.conf"):        false,
		block("loop", inPod, "forward . own.conf"):         false,
	} {
		for _, resolvConf := range []string{nameservers("127.0.0.53"), ""} {
			fix := run(t, folderWith(t, map[string]string{"Corefile": text, "own.conf": resolvConf}), resolvConf)[0].Fix[0]
			assert.Equal(t, namesKubelet, strings.Contains(fix, "kubelet"), "%s%s", text, fix)
		}
	}
}
