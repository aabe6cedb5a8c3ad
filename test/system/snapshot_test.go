//go:build linux && system

package system

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// site is a replica with a snapshot, and a way of its own to the API.
type site struct {
	replica
	front *front
	dir   string
}

// newSite starts nothing.
func (a *apiServer) newSite(t *testing.T, token string) *site {
	s := &site{front: a.front(t, a.Serving, nil), dir: t.TempDir()}
	s.replica = replica{Server: h.NewServer(t), t: t, ready: h.FreeAddr(t), kubeconfig: h.Kubeconfig(t, s.front.url, a.Serving.File, token), auth: token}
	s.Env = []string{"LOOPGUARD_API_FALLBACK=off", "LOOPGUARD_SNAPSHOT=" + s.dir}
	s.configure("")
	return s
}

func (s *site) configure(options string) string {
	s.corefile = s.Block(".", "ready %s\nkubernetes cluster.local {\nkubeconfig %s\n%s\n}\nloop", s.ready, s.kubeconfig, options)
	return s.corefile
}

func (s *site) file() string { return filepath.Join(s.dir, "kubernetes.cluster.local.json.gz") }

// awaitSave returns once the file has been written, or written again.
func (s *site) awaitSave(before os.FileInfo) (info os.FileInfo) {
	s.t.Helper()
	h.Eventually(s.t, "a snapshot", func() bool {
		info, _ = os.Stat(s.file())
		return info != nil && (before == nil || !os.SameFile(before, info))
	})
	return info
}

func (s *site) restart() {
	s.Stop()
	s.Start(s.corefile)
}

func (s *site) isReady() bool {
	_, err := h.Get("http://" + s.ready + "/ready")
	return err == nil
}

// refuse closes the front's port and its connections, and returns the end of that.
func (f *front) refuse(t *testing.T) (restore func()) {
	nft(t, fmt.Sprintf("table inet closed%s { chain input { type filter hook input priority 0; tcp dport %[1]s reject with tcp reset; }; }", f.port()))
	f.endWatches()
	return func() { nft(t, "delete table inet closed"+f.port()) }
}

const (
	apiName = "kubernetes.default.svc.cluster.local"
	apiIP   = h.Who("10.96.0.1")
)

func TestSnapshot(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t, "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112", "--watch-cache=false") // so that lists can be streamed
		token := api.account("coredns", coreRule, sliceRule, mcsRule)
		questions := api.addVariedObjects()
		pod := api.enterPod(token)
		saved := func(t *testing.T, options string) *site {
			s := api.newSite(t, token)
			s.Start(s.configure(options))
			s.awaitSave(nil)
			return s
		}

		cases := map[string]func(*testing.T){
			"from a change to the catch-up": func(t *testing.T) {
				s := saved(t, "")
				first := s.awaitSave(nil)
				ip := api.addService("deleted-meanwhile")
				s.awaitService("deleted-meanwhile", ip, h.Patience)
				s.awaitSave(first)
				time.Sleep(11 * time.Second) // that save may have been for another test's Service
				require.Empty(t, s.Lines("api-snapshot"))
				require.EqualValues(t, 0, s.Metric("api_snapshot_active", "zone=."))

				restore := s.front.refuse(t)
				s.Stop()
				api.deleteService("deleted-meanwhile")
				hourAgo := time.Now().Add(-time.Hour)
				require.NoError(t, os.Chtimes(s.file(), hourAgo, hourAgo))
				s.Launch(s.corefile)
				h.Eventually(t, "an answer", func() bool {
					require.False(t, s.isReady())
					return askName(s.Addr, apiName) == apiIP
				})
				require.Empty(t, s.Lines("starting server with unsynced"), "it does not wait out startup_timeout")
				require.EqualValues(t, ip, askName(s.Addr, "deleted-meanwhile.default.svc.cluster.local"))
				s.AwaitLine(`WARNING.*saved data that is 1h0m\d+s old.* code=api-snapshot state=serving age=1h0m\d+s`)
				s.awaitCause("syncing", "services", "refused", "API server is running")
				require.EqualValues(t, 1, s.Metric("api_snapshot_active", "zone=."))
				require.EqualValues(t, 1, s.Metric("api_state", "state=syncing"))
				require.Positive(t, s.Metric("coredns_kubernetes_rest_client_requests_total", "code=<error>"))
				require.False(t, s.isReady())

				s.restart()
				require.Equal(t, apiIP, askName(s.Addr, apiName), "an unsynced replica leaves the file alone")
				s.AwaitLine(`age=1h0m`)

				restore()
				h.Eventually(t, "readiness", s.isReady)
				require.Equal(t, h.NXDomain, askName(s.Addr, "deleted-meanwhile.default.svc.cluster.local"))
				s.AwaitMetric(0, "api_snapshot_active")
				s.AwaitLine("code=api-snapshot state=ended")
			},
			"a healthy restart and reload": func(t *testing.T) {
				s := saved(t, "")
				require.True(t, s.Reload(s.configure("ttl 7")))
				require.Empty(t, s.Lines("api-snapshot"))
				require.True(t, s.isReady())
			},
			"reloads with no option": func(t *testing.T) {
				s := api.newSite(t, token)
				s.Env = s.Env[:1]
				s.Start(s.corefile)
				s.awaitState("synced", h.Patience)
				s.front.refuse(t)
				for _, ttl := range []string{"ttl 7", "ttl 8"} {
					require.True(t, s.Reload(s.configure("startup_timeout 1s\n"+ttl)))
					require.Equal(t, apiIP, askName(s.Addr, apiName))
					require.Equal(t, h.NXDomain, askName(s.Addr, "missing.default.svc.cluster.local"))
					s.AwaitMetric(1, "api_snapshot_active")
					require.EqualValues(t, 1, s.Metric("api_state", "state=syncing"))
					require.False(t, s.isReady())
				}
				require.True(t, s.Reload(s.configure("startup_timeout 1s\nlabels exposed=yes")))
				require.Equal(t, h.ServFail, askName(s.Addr, apiName), "the data has what these labels hide")
			},
			"pods verified": func(t *testing.T) {
				s := saved(t, "pods verified")
				const name = "10-244-9-9.empty.pod.cluster.local"
				require.EqualValues(t, "10.244.9.9", askName(s.Addr, name))
				s.front.refuse(t)
				require.True(t, s.Reload(s.corefile))
				for range 2 {
					require.Equal(t, h.ServFail, askName(s.Addr, name))
					require.Equal(t, apiIP, askName(s.Addr, apiName))
					require.Equal(t, h.NXDomain, askName(s.Addr, "example.org.cluster.local"))
					s.restart()
				}
			},
			"a sync that only half works answers as on stock": func(t *testing.T) {
				s := saved(t, "")
				h.WriteFile(t, filepath.Dir(s.kubeconfig), "kubeconfig.token", api.account("no-slices", coreRule))
				s.restart()
				s.awaitService("half", api.addService("half"), h.Patience)
				require.EqualValues(t, "10.244.1.1", askName(s.Addr, "db-0.db.shop.svc.cluster.local"), "from the snapshot")
				require.False(t, s.isReady())
			},
			"the API's own address": func(t *testing.T) {
				s := api.newSite(t, token)
				s.Env = s.Env[1:]
				s.Start(s.corefile)
				s.awaitSave(nil)
				s.front.drop(t, "")
				s.restart()
				s.AwaitLine("code=api-fallback .*using=10.0.0.1:6443")
				h.Eventually(t, "readiness", s.isReady)
			},
			"a bad file": func(t *testing.T) {
				s := saved(t, "")
				s.Stop()
				whole := readFile(t, s.file())
				h.WriteFile(t, s.dir, filepath.Base(s.file()), whole[:len(whole)/2])
				restore := s.front.refuse(t)
				s.Start(s.corefile)
				require.Equal(t, h.ServFail, askName(s.Addr, apiName))
				bad := s.awaitSave(nil)
				restore()
				s.awaitSave(bad)
				require.Len(t, s.Lines("api-snapshot"), 1)
				s.AwaitLine("WARNING.*is ignored: it is cut short.* file=" + s.file())
			},
			"two blocks for one domain": func(t *testing.T) {
				s, other := api.newSite(t, token), h.NewServer(t)
				s.corefile += other.Block(".", "kubernetes cluster.local {\nkubeconfig %s\nlabels app=db\n}\nloop", s.kubeconfig)
				s.Start(s.corefile)
				h.Eventually(t, "two files", func() bool { files, _ := filepath.Glob(s.dir + "/k*"); return len(files) == 2 })
				s.front.refuse(t)
				s.restart()
				require.Equal(t, apiIP, askName(s.Addr, apiName))
				require.Equal(t, h.NXDomain, askName(other.Addr, apiName))
				require.EqualValues(t, "10.244.1.1", askName(other.Addr, "db-0.db.shop.svc.cluster.local"))
				require.False(t, s.isReady())
			},
		}

		for name, c := range map[string]struct{ mount, why string }{
			"read-only": {"ro", "read-only file system"}, "full": {"size=4k", "no space left on device"},
		} {
			cases["a folder that is "+name] = func(t *testing.T) {
				s := api.newSite(t, token)
				h.Run(t, "mount", "-t", "tmpfs", "-o", c.mount, "tmpfs", s.dir) // the isolated test's own mount table
				t.Cleanup(func() { h.Run(t, "umount", "-l", s.dir) })
				_ = os.WriteFile(s.dir+"/filler", make([]byte, 4096), 0o600)
				s.Start(s.corefile)
				s.AwaitLine("WARNING.*cannot be written: " + c.why)
				time.Sleep(11 * time.Second) // past the second try
				require.Len(t, s.Lines("api-snapshot"), 1)
				require.Equal(t, apiIP, askName(s.Addr, apiName))
				require.True(t, s.isReady())
				h.Run(t, "mount", "-o", "remount,rw,size=1m", s.dir)
				s.AwaitLine("code=api-snapshot .*state=ended")
				s.awaitSave(nil)
			}
		}

		// Each way that namespaces can arrive is here once: JSON or protobuf, streamed or listed.
		for name, c := range map[string]struct {
			options          string
			inCluster, lists bool
		}{
			"kubeadm's":    {"pods insecure\nfallthrough in-addr.arpa ip6.arpa\nttl 30", true, false},
			"zonal":        {"zonal\nendpoint_pod_names\nignore empty_service", true, true},
			"multicluster": {"multicluster clusterset.local\nnamespace_labels kubernetes.io/metadata.name notin (default)", false, false},
			"noendpoints":  {"noendpoints\npods insecure\nnamespaces shop empty", false, true},
		} {
			cases["every response is the synced replica's, with "+name+" options"] = func(t *testing.T) {
				s := api.newSite(t, token)
				s.Env = slices.Concat(s.Env, pod, []string{"KUBERNETES_SERVICE_PORT=" + s.front.port(), fmt.Sprint("KUBE_FEATURE_WatchListClient=", !c.lists)})
				if !c.inCluster {
					c.options += "\nkubeconfig " + s.kubeconfig
				}
				// The label keeps out the Services of the other tests, which come and go.
				s.corefile = s.Block(".", "kubernetes cluster.local clusterset.local in-addr.arpa ip6.arpa {\nlabels varied\n%s\n}\n"+
					"k8s_external lb.example in-addr.arpa {\nheadless\nfallthrough\n}\ntransfer {\nto *\n}\nloop\nforward . %s",
					c.options, h.NewMock(t, h.AnswerAs(h.Primary)).Addr)
				s.Start(s.corefile)
				s.awaitSave(nil)
				synced := responses(t, s.Addr, questions)
				s.front.refuse(t)
				s.restart()
				s.AwaitMetric(1, "api_snapshot_active")
				fromSnapshot := responses(t, s.Addr, questions)
				answered := 0
				for _, question := range slices.Sorted(maps.Keys(synced)) {
					require.Equal(t, synced[question], fromSnapshot[question], question)
					if strings.Contains(synced[question], "\nanswer ") {
						answered++
					}
				}
				t.Logf("%d responses are equal, %d of them with an answer", len(synced), answered)
				require.Greater(t, answered, 30)
			}
		}
		together(t, cases)
	})
}

// responses returns each question's whole response, and each zone's transfer. The order of records is random on any replica.
func responses(t *testing.T, addr string, names []string) map[string]string {
	all := map[string]string{}
	describe := func(section string, records []dns.RR) (text string) {
		var lines []string
		for _, record := range records {
			lines = append(lines, "\n"+section+" "+record.String())
		}
		return strings.Join(slices.Sorted(slices.Values(lines)), "")
	}
	conn, err := dns.Dial("udp", addr)
	require.NoError(t, err)
	defer conn.Close()
	for _, name := range names {
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypePTR, dns.TypeCNAME, dns.TypeTXT, dns.TypeNS, dns.TypeSOA, dns.TypeHTTPS} {
			r, _, err := (&dns.Client{Timeout: h.Patience}).ExchangeWithConn(h.Query(name, qtype).SetEdns0(4096, false), conn)
			require.NoError(t, err, name)
			r.Id = 0
			all[name+" "+dns.TypeToString[qtype]] = r.MsgHdr.String() + describe("answer", r.Answer) + describe("authority", r.Ns) + describe("extra", r.Extra)
		}
	}
	for _, zone := range []string{"cluster.local.", "clusterset.local.", "lb.example."} {
		envelopes, err := new(dns.Transfer).In(new(dns.Msg).SetAxfr(zone), addr)
		require.NoError(t, err)
		var records []dns.RR
		for envelope := range envelopes {
			require.NoError(t, envelope.Error)
			records = append(records, envelope.RR...)
		}
		all[zone+" AXFR"] = describe("answer", records)
	}
	return all
}
