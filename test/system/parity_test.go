//go:build linux && system

package system

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// stable drops what differs between any two runs.
func stable(requestURI string) string {
	u, _ := url.Parse(requestURI)
	query := u.Query()
	for _, name := range []string{"timeout", "timeoutSeconds", "resourceVersion"} {
		if query.Has(name) {
			query.Set(name, "N")
		}
	}
	return u.Path + "?" + query.Encode()
}

// auditedFromCoreDNS returns what the API server has received from CoreDNS so far.
func (a *apiServer) auditedFromCoreDNS(skipAgent string) []string {
	var requests []string
	for line := range strings.Lines(readFile(a.t, a.auditLog)) {
		var event struct {
			Verb, RequestURI, UserAgent string
			User                        struct{ Username string }
		}
		if json.Unmarshal([]byte(line), &event) == nil && !strings.HasPrefix(event.UserAgent, skipAgent) {
			requests = append(requests, fmt.Sprint(event.Verb, " ", stable(event.RequestURI), " ", event.UserAgent, " ", event.User.Username))
		}
	}
	return requests
}

// This is the alarm for a CoreDNS upgrade that changes how the kubernetes plugin sets up its client. See kubetap.clientConfig.
func TestSameRequestsAsStock(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		token := api.account("coredns", coreRule, sliceRule, mcsRule)
		api.installServiceImports()
		var mu sync.Mutex
		var headers []string
		f := api.front(t, api.Serving, func(r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			headers = append(headers, fmt.Sprint(r.Proto, r.Method, stable(r.RequestURI), r.Header))
		})
		env := api.enterPod(token)
		env[1] = "KUBERNETES_SERVICE_PORT=" + f.port()
		env = append(env, "LOOPGUARD_API_FALLBACK=127.0.0.2:"+apiPort, "LOOPGUARD_EVENTS=true")
		config := "kubeconfig " + h.Kubeconfig(t, f.url, api.Serving.File, token)

		// client-go's default User-Agent has the program's name, which is coredns for both in real life.
		named := func(binary string) string {
			link := filepath.Join(t.TempDir(), "coredns")
			require.NoError(t, os.Symlink(binary, link))
			return link
		}
		observe := func(binary, options string) []string {
			self := filepath.Base(os.Args[0])
			before := len(api.auditedFromCoreDNS(self))
			s := h.NewServer(t)
			s.Binary, s.Env = named(binary), env
			s.Serve("autopath @kubernetes\nk8s_external example.net\nkubernetes cluster.local in-addr.arpa {\n%s\n}\nloop", options)
			h.Eventually(t, "the first sync", func() bool { return askName(s.Addr, "missing.default.svc.cluster.local") == h.NXDomain })
			time.Sleep(1500 * time.Millisecond)
			if binary == h.Ours(t) {
				s.AwaitMetric(1, "api_state", "state=synced")
			}
			seen := api.auditedFromCoreDNS(self)[before:]
			require.GreaterOrEqual(t, len(seen), 2)
			for _, name := range []string{"kubernetes.default.svc.cluster.local", "10-0-0-1.default.pod.cluster.local", "kubernetes.default.example.net"} {
				seen = append(seen, name+" is "+string(askName(s.Addr, name)))
			}
			s.Stop()
			mu.Lock()
			defer mu.Unlock()
			seen, headers = append(seen, headers...), nil
			return slices.Sorted(slices.Values(seen))
		}
		for name, options := range map[string]string{
			"in cluster": "pods verified\napiserver_qps 50\napiserver_burst 100\napiserver_max_inflight 10",
			"kubeconfig": config + "\nnamespaces default\nlabels provider=kubernetes\nnoendpoints",
			"multi":      "multicluster cluster.local\nnamespace_labels kubernetes.io/metadata.name=default",
			"endpoint":   fmt.Sprintf("endpoint %s\ntls %s %s %s\npods insecure", apiURL, api.Admin.File, api.Admin.KeyFile, api.Serving.File),
		} {
			require.Equal(t, observe(h.Stock(t), options), observe(h.Ours(t), options), name)
		}
	})
}

func (a *apiServer) installServiceImports() {
	const definition = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "serviceimports.multicluster.x-k8s.io"},
		"spec": {"group": "multicluster.x-k8s.io", "scope": "Namespaced", "names": {"plural": "serviceimports", "kind": "ServiceImport"},
			"versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`
	client, ctx := a.RESTClient(), a.t.Context()
	require.NoError(a.t, client.Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", "application/json").Body([]byte(definition)).Do(ctx).Error())
	h.Eventually(a.t, "the new API", func() bool {
		return client.Get().AbsPath("/apis/multicluster.x-k8s.io/v1alpha1/serviceimports").Do(ctx).Error() == nil
	})
	time.Sleep(3 * time.Second) // until its watch cache is ready, the API server asks clients to retry
}

func TestEveryCorefile(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		env := append(api.enterPod(api.account("coredns", coreRule, sliceRule)), strings.Fields(readFile(t, testdata("corefiles", "support", "env")))...)
		h.Overlay(t, "/etc")
		require.NoError(t, os.CopyFS("/etc/coredns", os.DirFS(testdata("corefiles", "support"))))
		for ip, who := range map[string]h.Who{
			"192.0.2.53": h.Primary, "192.0.2.54": h.Primary, "2001:db8::53": h.Primary,
			"198.51.100.10": h.Second, "203.0.113.53": h.Private, "203.0.113.54": h.Private,
		} {
			h.AddAddresses(t, ip)
			h.MockAt(t, "["+ip+"]:53", h.AnswerAs(who))
		}
		h.MockAt(t, "203.0.113.54:5353", h.AnswerAs(h.Private))
		env = append(env, "LOOPGUARD_FALLBACK="+h.NewMock(t, h.AnswerAs(h.Fallback)).Addr)

		paths, err := filepath.Glob(testdata("corefiles", "*.Corefile"))
		require.NoError(t, err)
		require.Len(t, paths, 14)
		for _, path := range paths {
			name, corefile := strings.TrimSuffix(filepath.Base(path), ".Corefile"), readFile(t, path)
			addr, self := "127.0.0.1:53", "127.0.0.53"
			switch name {
			case "openshift":
				addr = "127.0.0.1:5353"
			case "node-local-dns":
				addr, self = "127.0.20.10:53", "127.0.20.10"
			}
			answers := func(t *testing.T, binary, corefile, nameserver string) map[string]h.Who {
				h.WriteFile(t, "/etc", "resolv.conf", "nameserver "+nameserver+"\n")
				s := h.NewServer(t)
				s.Binary, s.Dir, s.Env = binary, "/etc/coredns", env
				defer s.Start(corefile).Stop()
				got := map[string]h.Who{"outside": h.Ask(addr, "example.org")}
				for _, name := range []string{"kubernetes.default.svc.cluster.local", "a.corp.example", "nas.lan.example", "node-a", "x.junk.example.com"} {
					got[name] = askName(addr, name)
				}
				got["reverse"] = h.Identify(h.Exchange(addr, h.Query("9.9.9.10.in-addr.arpa", dns.TypePTR), h.ClientTimeout))
				return got
			}
			t.Run(name, func(t *testing.T) {
				want := answers(t, h.Stock(t), corefile, "192.0.2.53")
				require.Equal(t, h.Primary, want["outside"])
				require.Equal(t, want, answers(t, h.Ours(t), corefile, "192.0.2.53"))
				require.Equal(t, want, answers(t, h.Ours(t), regexp.MustCompile(`(?m)^(\s*)loop$`).ReplaceAllString(corefile, "${1}loopguard"), "192.0.2.53"))

				// The others do not depend on resolv.conf alone, or have no loop line.
				if slices.Contains([]string{"aks", "eks", "helm-chart", "k3s-older", "kubeadm", "kubespray-coredns", "minikube", "node-local-dns"}, name) {
					for key, who := range want {
						if who == h.Primary {
							want[key] = h.Fallback
						}
					}
				}
				if name != "openshift" {
					require.Equal(t, want, answers(t, h.Ours(t), corefile, self))
				}
			})
		}
	})
}

func TestProbesPassTheKubernetesPlugin(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		api := startAPIServer(t)
		startDnsmasq(t, middle, "--server="+primaryIP, "--server=/cluster.local/10.in-addr.arpa/127.0.0.10")
		s := serverAt(t, "127.0.0.10")
		s.Env = api.enterPod(api.account("coredns", coreRule, sliceRule))
		s.Serve("kubernetes cluster.local in-addr.arpa ip6.arpa {\npods insecure\nfallthrough in-addr.arpa ip6.arpa\n}\n%s", guardedForward(middle))
		s.AwaitMetric(1, "api_state", "state=synced")

		require.Equal(t, h.Fallback, h.Identify(h.Exchange(s.Addr, h.Query("9.9.9.10.in-addr.arpa", dns.TypePTR), h.ClientTimeout)))
		s.AwaitMetric(1, "upstream_looping", "zone=10.in-addr.arpa.", "type=")
		require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
	})
}
