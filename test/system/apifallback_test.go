//go:build linux && system

package system

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

// ownAddress is the API server by an address that its certificate does not name.
const ownAddress = "127.0.0.2:" + apiPort

// listener counts what reaches an address.
type listener struct {
	addr                  string
	connections, requests atomic.Int32
}

// listen speaks plain HTTP if the certificate is zero.
func listen(t *testing.T, cert h.Cert) *listener {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &listener{addr: socket.Addr().String()}
	server := &http.Server{
		ErrorLog:  log.New(io.Discard, "", 0),
		ConnState: func(net.Conn, http.ConnState) { l.connections.Add(1) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			l.requests.Add(1)
			w.WriteHeader(http.StatusBadGateway)
		}),
	}
	go func() {
		if cert == (h.Cert{}) {
			_ = server.Serve(socket)
		}
		_ = server.ServeTLS(socket, cert.File, cert.KeyFile)
	}()
	t.Cleanup(func() { server.Close() })
	return l
}

func TestSecondWayToTheAPI(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		ca, token := api.Serving.File, api.account("coredns", coreRule, sliceRule)
		given := func(addresses ...string) string { return "LOOPGUARD_API_FALLBACK=" + strings.Join(addresses, ",") }

		cases := map[string]func(*testing.T){
			"a running replica, through a reload and back": func(t *testing.T) {
				var requests, lists atomic.Int32
				f := api.front(t, api.Serving, func(r *http.Request) {
					if requests.Add(1); r.URL.Query().Has("sendInitialEvents") || !r.URL.Query().Has("watch") {
						lists.Add(1)
					}
				})
				r := startReplica(t, f.url, ca, token, "")
				r.awaitState("synced", h.Patience)
				require.EqualValues(t, 0, r.Metric("api_fallback_active", "zone=."))

				restore, began := f.drop(t, ""), time.Now()
				r.awaitService("during", api.addService("during"), 2*time.Minute)
				t.Logf("caught up after %.1f s", time.Since(began).Seconds())
				r.AwaitMetric(1, "api_fallback_active")
				r.AwaitLine("WARNING.*Other pods on this node cannot reach the API either.* code=api-fallback api=" + f.url + " using=10.0.0.1:6443 reason=timeout")

				require.True(t, r.Reload(r.corefile))
				r.awaitService("reloaded", api.addService("reloaded"), h.Patience)
				require.EqualValues(t, 1, r.Metric("api_fallback_active"))

				time.Sleep(2 * time.Second) // client-go takes a watch of under a second for an error
				requests.Store(0)
				lists.Store(0)
				restore()
				began = time.Now()
				r.AwaitMetric(0, "api_fallback_active")
				t.Logf("back after %.1f s", time.Since(began).Seconds())
				r.awaitService("after", api.addService("after"), h.Patience)
				time.Sleep(20 * time.Second) // past the grace period
				require.EqualValues(t, 3, requests.Load(), "each watch is resumed")
				require.Zero(t, lists.Load())
				require.NotContains(t, h.Run(t, "ss", "-Htnp", "dst", "10.0.0.1"), fmt.Sprintf("pid=%d,", r.Pid))
				require.Len(t, r.Lines("code=api-fallback .*state=ended"), 1)
				require.Empty(t, r.Lines("is stale"))
			},
			"a new replica": func(t *testing.T) {
				f := api.front(t, api.Serving, nil)
				f.drop(t, "")
				began := time.Now()
				r := startReplica(t, f.url, ca, token, "", given("127.0.0.1:1", ownAddress))
				r.awaitState("synced", h.Patience)
				t.Logf("ready %.1f s after its start", time.Since(began).Seconds())
				r.AwaitMetric(1, "api_fallback_active")
			},
			"a client certificate": func(t *testing.T) {
				s := h.NewServer(t).Serve("kubernetes cluster.local {\nendpoint https://127.0.0.1:1\ntls %s %s %s\n}\nloopguard {\napi_fallback %s\n}",
					api.Admin.File, api.Admin.KeyFile, ca, ownAddress)
				s.AwaitMetric(1, "api_state", "state=synced")
				s.AwaitLine("code=api-fallback .* reason=refused")
			},
			"an impostor gets no token": func(t *testing.T) {
				// The second is trusted, and valid for its own address, but not for the API's.
				stranger, neighbour := h.NewCert(t, h.Tomorrow(), "10.9.9.9", "127.0.0.1"), h.NewCert(t, h.Tomorrow(), "127.0.0.1")
				bundle := h.WriteFile(t, t.TempDir(), "ca", readFile(t, ca)+readFile(t, neighbour.File))
				impostors := []*listener{listen(t, stranger), listen(t, neighbour), listen(t, h.Cert{})}
				addresses := []string{impostors[0].addr, impostors[1].addr, impostors[2].addr}

				r := startReplica(t, "https://10.9.9.9", bundle, token, "", given(addresses...))
				line := r.AwaitLine("is syncing: .*Its other addresses fail too")
				for i, why := range []string{"wrong CA", "wrong name", "it does not speak TLS"} {
					require.Contains(t, line, addresses[i]+" ("+why)
				}
				require.EqualValues(t, 0, r.Metric("api_fallback_active"))

				startReplica(t, "https://10.9.9.9", bundle, token, "", given(append(addresses, ownAddress)...)).awaitState("synced", h.Patience)
				for _, impostor := range impostors {
					require.Positive(t, impostor.connections.Load())
					require.Zero(t, impostor.requests.Load())
				}
			},
			"an impostor that takes over an address in use": func(t *testing.T) {
				f, stranger := api.front(t, api.Serving, nil), listen(t, h.NewCert(t, h.Tomorrow(), "10.9.9.9", "127.0.0.1"))
				r := startReplica(t, "https://10.9.9.9", ca, token, "", given("127.0.0.1:"+f.port()))
				r.awaitState("synced", h.Patience)
				nft(t, fmt.Sprintf("table ip impostor { chain output { type nat hook output priority -100; tcp dport %s dnat to %s; }; }", f.port(), stranger.addr))
				require.NoError(t, f.server.Close())
				r.AwaitLine("code=api-fallback .*using=10.0.0.1:6443")
				require.Positive(t, stranger.connections.Load())
				require.Zero(t, stranger.requests.Load())
			},
		}

		for name, c := range map[string]struct{ server, cluster, env, why string }{
			"plain HTTP":  {"http://10.9.9.9", "", "", "plain HTTP"},
			"unverified":  {"https://10.9.9.9", `"insecure-skip-tls-verify": true,`, "", "not verified"},
			"proxy-url":   {"https://10.9.9.9", `"proxy-url": "http://PROXY",`, "", "through a proxy"},
			"HTTPS_PROXY": {"https://10.9.9.9", "", "HTTPS_PROXY=http://PROXY", "through a proxy"},
		} {
			cases["no second way with "+name] = func(t *testing.T) {
				s, proxy, other := h.NewServer(t), listen(t, h.Cert{}), listen(t, api.Serving)
				withProxy := strings.NewReplacer("//PROXY", "//"+proxy.addr).Replace
				config := strings.Replace(readFile(t, h.Kubeconfig(t, c.server, "", token)), `"server"`, withProxy(c.cluster)+`"server"`, 1)
				s.Env = append(strings.Fields(withProxy(c.env)), given(other.addr), "SSL_CERT_FILE="+ca)
				s.Serve("kubernetes cluster.local {\nkubeconfig %s\n}\nloop", h.WriteFile(t, s.Dir, "kubeconfig", config))
				s.AwaitLine("LOOPGUARD_API_FALLBACK: these API addresses are not used, because .*" + c.why)
				s.AwaitLine("is syncing: ")
				require.Zero(t, other.connections.Load())
				require.Equal(t, c.why == "through a proxy", proxy.requests.Load() > 0)
			}
		}

		for name, binary := range map[string]string{"stock": h.Stock(t), "ours": h.Ours(t)} {
			cases["a reload needs no new connection on "+name] = func(t *testing.T) {
				s, f := h.NewServer(t), api.front(t, api.Serving, nil)
				s.Binary = binary
				// The label leaves it no address to learn.
				corefile := s.Block(".", "kubernetes cluster.local {\nkubeconfig %s\nlabels !kubernetes.io/service-name\n}\nloop", h.Kubeconfig(t, f.url, ca, token))
				r := replica{Server: s.Start(corefile), t: t}
				r.awaitService("kubernetes", "10.96.0.1", h.Patience)
				f.drop(t, "tcp flags syn")
				require.True(t, s.Reload(corefile))
				r.awaitService("kept-"+name, api.addService("kept-"+name), h.Patience)
			}
		}
		together(t, cases)
	})
}
