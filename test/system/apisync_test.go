//go:build linux && system

package system

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/loopguard/loopguard/test/harness"
)

// replica is our binary with the kubernetes plugin.
type replica struct {
	*h.Server
	t                *testing.T
	ready, corefile  string
	kubeconfig, auth string
}

func startReplica(t *testing.T, server, ca, token, options string, env ...string) replica {
	r := replica{Server: h.NewServer(t), t: t, ready: h.FreeAddr(t), kubeconfig: h.Kubeconfig(t, server, ca, token), auth: token}
	r.corefile = r.Block(".", "ready %s\nkubernetes cluster.local {\nkubeconfig %s\n%s\n}\nloop", r.ready, r.kubeconfig, options)
	r.Env = env
	r.Start(r.corefile)
	return r
}

func (r replica) awaitState(state string, limit time.Duration) {
	r.t.Helper()
	began := time.Now()
	h.Within(r.t, limit, "the state "+state, func() bool {
		time.Sleep(200 * time.Millisecond)
		return r.MetricOrZero("api_state", "state="+state, "zone=.") == 1
	})
	r.t.Logf("%s after %.1f s", state, time.Since(began).Seconds())
	require.EqualValues(r.t, 1, r.Metric("api_state"), "one state at a time")
}

func (r replica) awaitCause(state, resource, reason, words string) {
	r.t.Helper()
	r.AwaitMetric(1, "api_problem", "resource="+resource, "reason="+reason)
	line := r.AwaitLine(fmt.Sprintf(`WARNING.* Kubernetes API https://\S+ is %s: .*%s[a-z, ]*: %s \(`, state, resource, reason))
	require.Regexp(r.t, words, line)
	page, err := h.Get("http://" + r.Metrics + "/metrics")
	require.NoError(r.t, err)
	require.NotContains(r.t, page+r.Log(), r.auth)
}

func (r replica) awaitService(name, ip string, limit time.Duration) {
	r.t.Helper()
	h.Within(r.t, limit, "the Service "+name, func() bool { return askName(r.Addr, name+".default.svc.cluster.local") == h.Who(ip) })
}

func (r replica) requireNoAlarm() {
	r.t.Helper()
	require.Empty(r.t, r.Lines(`WARNING.*plugin/loopguard`))
	require.Len(r.t, r.Lines("Kubernetes API .* is synced"), 1)
	require.EqualValues(r.t, 1, r.Metric("api_state", "state=synced"))
	require.EqualValues(r.t, 0, r.Metric("api_problem"))
}

// together runs subtests at the same time whatever -parallel says, since they mostly wait.
func together(t *testing.T, cases map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, body := range cases {
		all.Go(func() { t.Run(name, body) })
	}
	all.Wait()
}

func TestAPICausesAtStart(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		ca, token := api.Serving.File, api.account("coredns", coreRule, sliceRule, mcsRule)
		answering := func(status int32) string {
			f := api.front(t, api.Serving, nil)
			f.status.Store(status)
			return f.url
		}
		frozen := api.front(t, api.Serving, nil)
		frozen.frozen.Store(true)
		expired := h.NewCert(t, time.Now().Add(-time.Hour), "127.0.0.1")
		nft(t, "table inet hole { chain input { type filter hook input priority 0; tcp dport 6444 drop; }; }")

		cases := map[string]func(*testing.T){}
		for name, c := range map[string]struct{ server, ca, token, options, state, resource, reason, words string }{
			"refused":      {"https://127.0.0.1:1", ca, token, "", "syncing", "services", "refused", "API server is running"},
			"black hole":   {"https://127.0.0.1:6444", ca, token, "", "syncing", "services", "timeout", "kube-proxy, the pod network and any firewall.*LOOPGUARD_API_FALLBACK"},
			"no route":     {"https://10.9.9.9:443", ca, token, "", "syncing", "namespaces", "unreachable", "no route.*kube-proxy"},
			"wrong CA":     {apiURL, api.Admin.File, token, "", "syncing", "services", "tls", "wrong CA"},
			"wrong name":   {"https://127.0.0.2:" + apiPort, ca, token, "", "syncing", "services", "tls", "wrong name"},
			"clock":        {api.front(t, expired, nil).url, expired.File, token, "", "syncing", "services", "tls", "expired or is not yet valid"},
			"bad token":    {apiURL, ca, "not-a-real-token", "", "syncing", "services", "unauthorized", "rejected or has expired"},
			"missing API":  {apiURL, ca, token, "multicluster cluster.local", "syncing", "serviceimports", "not_found", "CRD"},
			"throttled":    {answering(http.StatusTooManyRequests), ca, token, "", "syncing", "services", "throttled", "429"},
			"server error": {answering(http.StatusServiceUnavailable), ca, token, "", "syncing", "services", "server_error", "503"},
			"other":        {answering(http.StatusTeapot), ca, token, "", "syncing", "services", "other", "418"},
			"no data":      {frozen.url, ca, token, "", "syncing", "services", "silent", "no data"},
			"no rule": {apiURL, ca, api.account("no-slices", coreRule), "", "syncing", "endpointslices", "forbidden",
				`list and watch endpointslices in API group "discovery.k8s.io"`},
			"list but no watch": {apiURL, ca, api.account("no-watch", rule("", "list", "services"), rule("", "list watch", "namespaces"), sliceRule), "",
				"stale", "services", "forbidden", `to watch services in API group ""`},
		} {
			cases[name] = func(t *testing.T) {
				began := time.Now()
				r := startReplica(t, c.server, c.ca, c.token, c.options)
				r.awaitCause(c.state, c.resource, c.reason, c.words)
				t.Logf("cause after %.1f s", time.Since(began).Seconds())
				require.Empty(t, r.Lines("is synced"))
			}
		}
		together(t, cases)
	})
}

func TestAPIFaultsAfterSync(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		ca, token := api.Serving.File, api.account("coredns", coreRule, sliceRule)
		synced := func(t *testing.T, token string) (replica, *front) {
			f := api.front(t, api.Serving, nil)
			r := startReplica(t, f.url, ca, token, "", "LOOPGUARD_API_FALLBACK=off")
			r.awaitState("synced", h.Patience)
			time.Sleep(2 * time.Second) // client-go takes a watch of under a second for an error
			return r, f
		}
		const backoff = 2 * time.Minute // client-go may wait a minute to retry, and then once more to list

		together(t, map[string]func(*testing.T){
			"black hole": func(t *testing.T) {
				r, f := synced(t, token)
				restore := f.drop(t, "")
				r.awaitState("stale", backoff)
				r.awaitCause("stale", "services", "timeout", "kube-proxy")
				restore()
				r.awaitState("synced", backoff)
				require.Len(t, r.Lines("is stale"), 1)
			},
			"refused": func(t *testing.T) {
				r, f := synced(t, token)
				require.NoError(t, f.server.Close())
				r.awaitState("stale", backoff)
				r.awaitCause("stale", "services", "refused", "connection refused")
			},
			"the end of a black hole": func(t *testing.T) {
				f := api.front(t, api.Serving, nil)
				restore := f.drop(t, "")
				r := startReplica(t, f.url, ca, token, "") // which takes 5 s
				time.Sleep(16 * time.Second)               // from here the kernel would be silent until the dial's limit of 30 s
				restore()
				r.awaitState("synced", 8*time.Second)
			},
			"no added requests to a server that answers with errors": func(t *testing.T) {
				var requests [4]atomic.Int32
				for i := range requests {
					f, s := api.front(t, api.Serving, func(*http.Request) { requests[i].Add(1) }), h.NewServer(t)
					f.terse.Store(true)
					f.status.Store([]int32{http.StatusTooManyRequests, http.StatusServiceUnavailable}[i%2])
					s.Binary = []string{h.Stock(t), h.Ours(t)}[i/2]
					s.Launch(s.Block(".", "kubernetes cluster.local {\nkubeconfig %s\n}\nloop", h.Kubeconfig(t, f.url, ca, token)))
				}
				time.Sleep(35 * time.Second)
				for i := range requests {
					require.Positive(t, requests[i].Load())
					require.LessOrEqual(t, requests[i].Load(), int32(3*2*6), "3 resources, a watch and a list, and client-go's 6 rounds in its first 50 s")
				}
			},
			"server errors": func(t *testing.T) {
				r, f := synced(t, token)
				f.status.Store(http.StatusInternalServerError)
				f.endWatches()
				r.awaitState("stale", backoff)
				r.awaitCause("stale", "endpointslices", "server_error", "etcd")

				_, err := h.Get("http://" + r.ready + "/ready")
				require.NoError(t, err, "a stale replica stays ready")
				require.EqualValues(t, "10.96.0.1", askName(r.Addr, "kubernetes.default.svc.cluster.local"))
				require.Equal(t, h.NXDomain, askName(r.Addr, "missing.default.svc.cluster.local"))

				f.status.Store(0)
				r.awaitState("synced", backoff)
				require.EqualValues(t, 0, r.Metric("api_problem"))
				require.Len(t, r.Lines("is synced"), 2)
			},
			"revoked token": func(t *testing.T) {
				r, f := synced(t, api.account("revoked", coreRule, sliceRule))
				require.NoError(t, api.CoreV1().ServiceAccounts("default").Delete(t.Context(), "revoked", metav1.DeleteOptions{}))
				time.Sleep(11 * time.Second) // the API server remembers a good token for 10 s
				f.endWatches()
				r.awaitState("stale", backoff)
				r.awaitCause("stale", "services", "unauthorized", "recreate the pod")
			},
			"silent watch": func(t *testing.T) {
				r, f := synced(t, token)
				r.awaitService("before-the-silence", api.addService("before-the-silence"), h.Patience) // from now on, bookmarks are due
				f.frozen.Store(true)
				r.awaitState("stale", 4*time.Minute)
				r.awaitCause("stale", "services", "silent", "load balancer")
			},
			"recovery from a long outage": func(t *testing.T) {
				r, f := synced(t, token)
				f.status.Store(http.StatusTooManyRequests) // after which, as after a refusal, client-go resumes its watch
				f.endWatches()
				time.Sleep(50 * time.Second)
				f.expireWatches()
				f.status.Store(0)
				r.awaitCause("stale", "services", "throttled", "429")
				r.awaitState("synced", backoff+h.Patience)
				require.Empty(t, r.Lines("reasons=.*other"))
			},
			"permission granted later": func(t *testing.T) {
				r := startReplica(t, apiURL, ca, api.account("late", coreRule), "")
				r.awaitCause("syncing", "endpointslices", "forbidden", "ClusterRole")
				require.EqualValues(t, 1, r.Metric("api_problem"), "only that resource")
				_, err := api.RbacV1().ClusterRoles().Update(t.Context(),
					&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "late"}, Rules: []rbacv1.PolicyRule{coreRule, sliceRule}}, metav1.UpdateOptions{})
				require.NoError(t, err)
				r.awaitState("synced", backoff)
			},
			"no alarm on a quiet cluster": func(t *testing.T) {
				r, f := synced(t, token)
				f.endWatches()
				time.Sleep(2 * time.Second)
				api.addService("before-the-quiet") // Services get bookmarks from now on; namespaces never do
				time.Sleep(190 * time.Second)      // past the limit for silence
				r.requireNoAlarm()
				require.InDelta(t, time.Now().Unix(), r.Metric("api_last_contact_timestamp_seconds", "resource=services"), 130)
			},
			"no alarm on reopened watches, rotation or reload": func(t *testing.T) {
				r, f := synced(t, token)
				for range 3 {
					f.endWatches()
					time.Sleep(8 * time.Second)
					require.True(t, r.Reload(r.corefile))
					r.requireNoAlarm()
					time.Sleep(2 * time.Second)
				}
				rotated, old := api.account("rotated", coreRule, sliceRule), api.account("old", coreRule, sliceRule)
				r, f = synced(t, old)
				h.WriteFile(t, filepath.Dir(r.kubeconfig), "kubeconfig.token", rotated)
				time.Sleep(65 * time.Second) // client-go reads the file once a minute
				require.NoError(t, api.CoreV1().ServiceAccounts("default").Delete(t.Context(), "old", metav1.DeleteOptions{}))
				time.Sleep(11 * time.Second)
				f.endWatches()
				time.Sleep(25 * time.Second)
				r.requireNoAlarm()
			},
			"api_sync off": func(t *testing.T) {
				s := h.NewServer(t).Serve("kubernetes cluster.local {\nkubeconfig %s\n}\nloopguard {\napi_sync off\n}", h.Kubeconfig(t, apiURL, ca, token))
				h.Eventually(t, "an answer", func() bool { return askName(s.Addr, "kubernetes.default.svc.cluster.local") == "10.96.0.1" })
				require.Empty(t, s.Series("api_"))
				require.Empty(t, s.Lines("plugin/loopguard"))
			},
		})
	})
}

func TestStreamingLists(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t, "--watch-cache=false") // the cache streams no list with an etcd before 3.4.31
		token := api.account("coredns", coreRule, sliceRule)
		pod := api.enterPod(token)

		cases := map[string]func(*testing.T){}
		for encoding, start := range map[string]func(t *testing.T, f *front, env ...string) replica{
			"json": func(t *testing.T, f *front, env ...string) replica {
				return startReplica(t, f.url, api.Serving.File, token, "", env...)
			},
			"protobuf": func(t *testing.T, f *front, env ...string) replica {
				s := h.NewServer(t)
				s.Env = slices.Concat(pod, env, []string{"KUBERNETES_SERVICE_PORT=" + f.port()})
				return replica{Server: s.Serve("kubernetes cluster.local\nloop"), t: t, auth: token}
			},
		} {
			cases["the first list in "+encoding] = func(t *testing.T) {
				f := api.front(t, api.Serving, nil)
				f.unended.Store(true)
				start(t, f).awaitCause("syncing", "namespaces", "silent", "does not end.*KUBE_FEATURE_WatchListClient=false")
				start(t, f, "KUBE_FEATURE_WatchListClient=false").awaitState("synced", h.Patience)
			}
			cases["a later list in "+encoding] = func(t *testing.T) {
				f := api.front(t, api.Serving, nil)
				r := start(t, f)
				r.awaitState("synced", h.Patience)
				time.Sleep(20 * time.Second) // past the grace period
				r.requireNoAlarm()

				f.unended.Store(true)
				f.expireWatches()
				f.endWatches()
				r.awaitState("stale", h.Patience)
				r.awaitCause("stale", "services", "silent", "does not end")
				ip := api.addService(encoding)
				time.Sleep(3 * time.Second)
				require.Equal(t, h.NXDomain, askName(r.Addr, encoding+".default.svc.cluster.local"), "its data is old")
				require.Len(t, r.Lines("is synced"), 1)

				f.unended.Store(false)
				f.endWatches()
				r.awaitState("synced", h.Patience)
				r.awaitService(encoding, ip, h.Patience)
			}
		}
		together(t, cases)
	})
}

// A peer that is already running takes over the port, so the outage is as long on a slow machine as on a fast one.
func TestAPIServerRestart(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		api.StartPeer("6444")
		// Several, since client-go's jitter lets a replica retry in time by luck.
		token, watchers := api.account("coredns", coreRule, sliceRule), make([]replica, 8)
		for i := range watchers {
			watchers[i] = startReplica(t, apiURL, api.Serving.File, token, "")
			watchers[i].awaitState("synced", h.Patience)
		}
		time.Sleep(2 * time.Second)

		began := time.Now()
		api.Stop()
		time.Sleep(14 * time.Second) // long enough for client-go's next attempt to fall after the grace period
		nft(t, "table ip restart { chain output { type nat hook output priority -100; tcp dport "+apiPort+" redirect to :6444; }; }")
		ip, back := api.addService("after-restart"), time.Now()
		// client-go by itself would by now wait up to 26 s, and then again before it lists.
		for _, r := range watchers {
			r.awaitService("after-restart", ip, max(time.Second, time.Until(back.Add(10*time.Second))))
		}
		time.Sleep(time.Until(began.Add(25 * time.Second))) // past the grace period
		for _, r := range watchers {
			r.requireNoAlarm()
		}
	})
}
