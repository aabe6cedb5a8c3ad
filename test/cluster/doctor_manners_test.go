//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/test/harness"
)

func TestDoctorOnTheChart(t *testing.T) {
	c := freshCluster(t)
	c.moveToChart(t, "--set", "node.enabled=true", "--set", "fallback={"+upstreamDNS+"}")
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.only(t) })
	t.Run("the role in the docs is enough, and less is said to be less", c.doctorPermissions)
	t.Run("a thousand nodes", c.doctorAtScale)
}

func (c *testCluster) doctorPermissions(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(harness.Root(), "docs", "troubleshooting.md"))
	require.NoError(t, err)
	roles := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	require.Len(t, roles, 2, "for doctor, and for --probe")
	c.apply(t, string(roles[0][1])+"---\n"+string(roles[1][1]))
	t.Cleanup(func() {
		c.kubectl(t, "delete", "--ignore-not-found", "clusterrole,clusterrolebinding,role,rolebinding", "loopguard-doctor")
		c.kubectl(t, "-n", "default", "delete", "--ignore-not-found", "role,rolebinding", "loopguard-probe")
	})

	_, err = output(c.command("cp", harness.KubectlPlugin(t), "doctor", "--as", "operator"))
	assert.ErrorContains(t, err, "exit status 2", "with no permission at all")

	c.kubectl(t, "create", "clusterrolebinding", "loopguard-doctor", "--clusterrole=loopguard-doctor", "--user=operator")
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.CheckSkipped, finding.Warning, "Its log could not be read", "forwarding loops", "pods/log")
		d.expect(t, finding.CheckSkipped, finding.Warning, "Its metrics could not be read", "pods/portforward")
		d.expect(t, finding.CheckSkipped, finding.Warning, "kubeadm's next upgrade", "read configmaps")
		assert.NotContains(t, d.String(), "Its Corefile", "which is in the pod")
		d.only(t, finding.CheckSkipped)
	}, "--as", "operator")

	c.kubectl(t, "create", "rolebinding", "loopguard-doctor", "--role=loopguard-doctor", "--user=operator")
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.only(t) }, "--as", "operator")

	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
		d.expect(t, finding.CheckSkipped, finding.Warning, "was not tested from nodes n1, n2", "create, get and delete pods")
		d.only(t, finding.CheckSkipped)
	}, "--as", "operator", "--probe")
	c.kubectl(t, "-n", "default", "create", "rolebinding", "loopguard-probe", "--role=loopguard-probe", "--user=operator")
	c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) { d.only(t) }, "--as", "operator", "--probe")
	require.Empty(t, c.leftIn(t, "default"))
}

// apiRecorder is the API server on loopback, and lists the requests that it passes on.
type apiRecorder struct {
	*httptest.Server
	mu       sync.Mutex // guards requests
	requests []string
}

func (c *testCluster) recordAPI(t *testing.T) *apiRecorder {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(c.state, "kubernetes", "admin.conf"))
	require.NoError(t, err)
	target, err := url.Parse(config.Host)
	require.NoError(t, err)
	credentials, err := rest.TLSConfigFor(config)
	require.NoError(t, err)
	transport := &http.Transport{TLSClientConfig: credentials, MaxIdleConnsPerHost: 32,
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return c.dial("cp", network, address)
		}}
	recorder := &apiRecorder{}
	recorder.Server = httptest.NewServer(&httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		if strings.HasPrefix(r.In.UserAgent(), "kubectl-loopguard") {
			recorder.mu.Lock()
			defer recorder.mu.Unlock()
			recorder.requests = append(recorder.requests, r.In.Method+" "+r.In.URL.RequestURI())
		}
	}})
	t.Cleanup(recorder.Close)
	t.Cleanup(transport.CloseIdleConnections)
	return recorder
}

func (r *apiRecorder) take() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests := r.requests
	r.requests = nil
	slices.Sort(requests)
	return requests
}

func (c *testCluster) doctorAtScale(t *testing.T) {
	const extra = 1000
	api := c.recordAPI(t)
	run := func(t *assert.CollectT, plugin string) (diagnosis, []string, time.Duration) {
		api.take()
		start := time.Now()
		d := diagnose(t, exec.Command(plugin, "doctor", "-o", "json", "--kubeconfig", os.DevNull, "--server", api.URL))
		d.lacks(t, finding.CheckSkipped, "")
		return d, api.take(), time.Since(start)
	}
	plugin := harness.KubectlPlugin(t)
	var few []string
	eventually(t, func(t *assert.CollectT) { _, few, _ = run(t, plugin) })
	require.NotEmpty(t, few)
	for _, request := range few {
		assert.Regexp(t, `^GET |^POST \S+/subjectaccessreviews$`, request, "doctor changes nothing")
	}

	// Without the controllers, the new nodes get no daemon pods and no taints.
	defer c.pauseControllers(t)()
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: api.URL, QPS: -1})
	defer func() {
		require.NoError(t, client.CoreV1().Nodes().DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "test=doctor"}))
	}()
	var group errgroup.Group
	group.SetLimit(8)
	for i := range extra {
		group.Go(func() error {
			_, err := client.CoreV1().Nodes().Create(t.Context(), nodeOfUsualSize(i), metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, group.Wait())

	var took time.Duration
	var many []string
	eventually(t, func(t *assert.CollectT) {
		var d diagnosis
		d, many, took = run(t, plugin)
		d.expect(t, finding.DaemonSetUnscheduled, finding.Warning, "only 2 of 1002 nodes", "kubernetes.io/os=linux does not match", "and 995 more")
		assert.LessOrEqual(t, len(many), len(few), "requests with 2 nodes: %q; with 1002: %q", few, many)
	})
	t.Logf("doctor made %d requests with %d nodes, and %d with %d nodes in %s", len(few), len(nodes), len(many), extra+len(nodes), took.Round(time.Millisecond))
}

// nodeOfUsualSize has the 50 images that make up most of a real Node object.
func nodeOfUsualSize(i int) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("extra-%04d", i), Labels: map[string]string{"test": "doctor"}}}
	for image := range 50 {
		name := fmt.Sprintf("registry.example/team/image-%d", image)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("%s@sha256:%064x", name, image), name + ":v1"}})
	}
	return node
}
