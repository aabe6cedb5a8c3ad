package harness

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// APIServer is a real kube-apiserver with an etcd of its own.
type APIServer struct {
	*Process
	Addr    string
	Serving Cert
	Admin   Cert // a client certificate that may do anything
	flags   []string
	t       testing.TB
}

// StartAPIServer starts one that listens only on addr, and returns once it is ready.
// The flags come last, so they override those here.
func StartAPIServer(t testing.TB, addr string, serving Cert, flags ...string) *APIServer {
	t.Helper()
	NeedTools(t, "etcd", "kube-apiserver")
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	etcd, signing := "http://"+FreeAddr(t), NewCert(t, Tomorrow()).KeyFile
	Spawn(t, exec.Command("etcd", "--data-dir", t.TempDir(), "--unsafe-no-fsync", "--listen-peer-urls", "http://"+FreeAddr(t),
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd))

	a := &APIServer{Addr: addr, Serving: serving, Admin: NewCert(t, Tomorrow()), t: t}
	a.flags = append([]string{
		"--etcd-servers=" + etcd, "--bind-address=" + host, "--secure-port=" + port,
		"--advertise-address=" + host, "--endpoint-reconciler-type=none", // an endpoint may not be a loopback address
		"--service-cluster-ip-range=10.96.0.0/16", "--authorization-mode=RBAC",
		"--tls-cert-file=" + serving.File, "--tls-private-key-file=" + serving.KeyFile, "--client-ca-file=" + a.Admin.File,
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file=" + signing, "--service-account-signing-key-file=" + signing,
	}, flags...)
	a.Start()
	return a
}

// StartPeer starts a second kube-apiserver on the same data and host, and returns once it is ready.
func (a *APIServer) StartPeer(port string) {
	a.t.Helper()
	host, _, _ := net.SplitHostPort(a.Addr)
	peer := *a
	peer.Addr = net.JoinHostPort(host, port)
	peer.flags = append(slices.Clone(a.flags), "--secure-port="+port, "--endpoint-reconciler-type=none")
	peer.Start()
}

// Start starts a stopped kube-apiserver again, on the same data, and returns once it is ready.
func (a *APIServer) Start() {
	a.t.Helper()
	a.Process = Spawn(a.t, exec.Command("kube-apiserver", a.flags...))
	client := a.adminClient()
	serves := func(path string) bool {
		response, err := client.Get("https://" + a.Addr + path)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	}
	Within(a.t, 3*time.Minute, "the API server", func() bool {
		require.False(a.t, a.Exited(), "kube-apiserver exited")
		time.Sleep(200 * time.Millisecond)
		return serves("/api/v1/namespaces/default/services/kubernetes") && serves("/readyz")
	})
}

// adminClient is plain HTTP, so that the users of this package need not compile client-go.
func (a *APIServer) adminClient() *http.Client {
	admin, err := tls.LoadX509KeyPair(a.Admin.File, a.Admin.KeyFile)
	require.NoError(a.t, err)
	ca, err := os.ReadFile(a.Serving.File)
	require.NoError(a.t, err)
	config := &tls.Config{Certificates: []tls.Certificate{admin}, RootCAs: x509.NewCertPool()}
	require.True(a.t, config.RootCAs.AppendCertsFromPEM(ca))
	return &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

// Kubeconfig writes a kubeconfig and returns its path. The token gets a file of its own, at that path plus ".token".
func Kubeconfig(t testing.TB, server, ca, token string) string {
	t.Helper()
	dir := t.TempDir()
	return WriteFile(t, dir, "kubeconfig", fmt.Sprintf(`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority": %q}}], "users": [{"name": "u", "user": {"tokenFile": %q}}]}`,
		server, ca, WriteFile(t, dir, "kubeconfig.token", token)))
}
