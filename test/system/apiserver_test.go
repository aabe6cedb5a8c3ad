//go:build linux && system

package system

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	h "github.com/loopguard/loopguard/test/harness"
)

const (
	apiPort = "6443"
	apiURL  = "https://127.0.0.1:" + apiPort
)

// apiServer is the harness's, with a client and an audit log. It must be started inside an isolated test.
type apiServer struct {
	*h.APIServer
	*kubernetes.Clientset
	t        *testing.T
	auditLog string
}

func startAPIServer(t *testing.T, flags ...string) *apiServer {
	h.AddAddresses(t, "10.0.0.1")
	dir := t.TempDir()
	a := &apiServer{t: t, auditLog: dir + "/audit.log"}
	policy := h.WriteFile(t, dir, "audit.yaml", `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [
		{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata", "omitStages": ["ResponseStarted", "ResponseComplete"]}]}`)
	// It listens on all of the namespace's addresses, and publishes one for replicas to learn.
	a.APIServer = h.StartAPIServer(t, "127.0.0.1:"+apiPort, h.NewCert(t, h.Tomorrow(), "127.0.0.1", "10.0.0.1", "10.9.9.9"), append(flags,
		"--bind-address=0.0.0.0", "--advertise-address=10.0.0.1", "--endpoint-reconciler-type=lease",
		"--audit-policy-file="+policy, "--audit-log-path="+a.auditLog)...)
	var err error
	a.Clientset, err = kubernetes.NewForConfig(&rest.Config{Host: apiURL, QPS: -1, Timeout: 10 * time.Second,
		TLSClientConfig: rest.TLSClientConfig{CAFile: a.Serving.File, CertFile: a.Admin.File, KeyFile: a.Admin.KeyFile}})
	require.NoError(t, err)
	return a
}

func rule(group, verbs string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Verbs: strings.Fields(verbs), Resources: resources}
}

// These are stock CoreDNS's rules.
var (
	coreRule  = rule("", "list watch", "services", "pods", "namespaces")
	sliceRule = rule("discovery.k8s.io", "list watch", "endpointslices")
	mcsRule   = rule("multicluster.x-k8s.io", "list watch", "serviceimports")
)

// account makes a ServiceAccount with these rules, and returns a token for it.
func (a *apiServer) account(name string, rules ...rbacv1.PolicyRule) string {
	ctx, meta := a.t.Context(), metav1.ObjectMeta{Name: name}
	_, err := a.CoreV1().ServiceAccounts("default").Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	_, err = a.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	_, err = a.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta,
		RoleRef:  rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: name}}}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	return a.token(name)
}

func (a *apiServer) token(account string) string {
	issued, err := a.CoreV1().ServiceAccounts("default").CreateToken(a.t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	return issued.Status.Token
}

func (a *apiServer) addService(name string) string {
	service, err := a.CoreV1().Services("default").Create(a.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	return service.Spec.ClusterIP
}

// enterPod makes the namespace look like a pod to client-go, and returns the environment for that.
func (a *apiServer) enterPod(token string) []string {
	h.Run(a.t, "mount", "-t", "tmpfs", "tmpfs", "/var/run") // the isolated test's own mount table
	const dir = "/var/run/secrets/kubernetes.io/serviceaccount"
	h.WriteFile(a.t, dir, "token", token)
	h.WriteFile(a.t, dir, "ca.crt", readFile(a.t, a.Serving.File))
	return []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=" + apiPort}
}

// front is an HTTP/2 proxy before the API server, for faults that the real one cannot be made to show.
type front struct {
	url     string
	server  *http.Server
	status  atomic.Int32             // if set, the answer to every request
	terse   atomic.Bool              // gives that no Retry-After
	frozen  atomic.Bool              // swallows the data of open watches
	unended atomic.Bool              // spoils the bookmark that closes a streaming list
	expired atomic.Pointer[sync.Map] // see expireWatches
	watches atomic.Pointer[context.Context]
	cancel  context.CancelFunc
	inspect func(*http.Request)
}

type freezer struct {
	io.ReadCloser
	front *front
	ctx   context.Context
}

func (f freezer) Read(p []byte) (int, error) {
	for {
		n, err := f.ReadCloser.Read(p)
		if f.front.unended.Load() {
			copy(p, bytes.ReplaceAll(p[:n], []byte("initial-events-end"), []byte("initial-events-xxx")))
		}
		switch {
		case f.front.frozen.Load() && err != nil:
			<-f.ctx.Done()
			return 0, io.EOF
		case err != nil:
			return n, io.EOF // a watch that is cut ends as one that times out does
		case !f.front.frozen.Load():
			return n, nil
		}
	}
}

func (a *apiServer) front(t *testing.T, cert h.Cert, inspect func(*http.Request)) *front {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	f := &front{url: "https://" + listener.Addr().String(), cancel: func() {}, inspect: inspect}
	f.endWatches()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, a.Serving.File)))
	target, _ := url.Parse(apiURL)
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out = r.Out.WithContext(*f.watches.Load())
		},
		Transport:      &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableCompression: true},
		ModifyResponse: func(r *http.Response) error { r.Body = freezer{r.Body, f, r.Request.Context()}; return nil },
		FlushInterval:  -1, ErrorLog: quiet,
	}
	f.server = &http.Server{ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.inspect != nil {
			f.inspect(r)
		}
		if status := int(f.status.Load()); status != 0 {
			if !f.terse.Load() {
				w.Header().Set("Retry-After", "1")
			}
			w.WriteHeader(status)
			return
		}
		if f.expires(r) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, `{"type": "ERROR", "object": {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410}}`)
			return
		}
		proxy.ServeHTTP(w, r)
	})}
	go func() { _ = f.server.ServeTLS(listener, cert.File, cert.KeyFile) }()
	t.Cleanup(func() { f.cancel(); f.server.Close() })
	return f
}

// expireWatches ends the next plain watch of each resource at once, as too old.
func (f *front) expireWatches() { f.expired.Store(new(sync.Map)) }

func (f *front) expires(r *http.Request) bool {
	expired, query := f.expired.Load(), r.URL.Query()
	if expired == nil || !query.Has("watch") || query.Has("sendInitialEvents") {
		return false
	}
	_, done := expired.LoadOrStore(r.URL.Path, true)
	return !done
}

func (f *front) port() string { return f.url[strings.LastIndex(f.url, ":")+1:] }

// drop puts a black hole before the front, for the packets that match, and returns its end.
func (f *front) drop(t *testing.T, match string) (restore func()) {
	nft(t, fmt.Sprintf("table inet hole%s { chain input { type filter hook input priority 0; tcp dport %[1]s %s drop; tcp sport %[1]s %[2]s drop; }; }", f.port(), match))
	return func() { nft(t, "delete table inet hole"+f.port()) }
}

// endWatches ends the open watches normally.
func (f *front) endWatches() {
	ctx, cancel := context.WithCancel(context.Background())
	f.watches.Store(&ctx)
	f.cancel()
	f.cancel = cancel
}
