//go:build cluster && linux

// Package cluster tests the image, the chart and the kubectl plugin on a real two-node Kubernetes.
// All tests of a run share one cluster, so none may be parallel; each begins with freshCluster.
package cluster

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

// What cluster.sh sets up.
const (
	clusterDNS    = "10.96.0.10"
	apiServiceIP  = "10.96.0.1"
	upstreamDNS   = "172.30.0.53" // answers *.example.test with outsideIP
	outsideIP     = "198.51.100.7"
	privateDNS    = "172.30.0.54" // answers *.corp.example with privateIP
	privateIP     = "198.51.100.8"
	busyboxImage  = "local.test/busybox:1"
	healthyResolv = "nameserver " + upstreamDNS + "\n"
)

// patience bounds every wait. It is generous because only a failing test uses it up.
const patience = 3 * time.Minute

var (
	nodes  = []string{"n1", "n2"}
	nodeIP = map[string]string{"n1": "172.30.0.11", "n2": "172.30.0.12"}
)

// testCluster drives cluster.sh. Its hosts are lan, cp, n1 and n2.
type testCluster struct {
	state         string // the script's STATE: logs, kubeconfigs, each node's kubelet.yaml
	prefix        string
	dualStack     bool
	started       bool
	startErr      error
	kubeletConfig map[string][]byte // as at start
	imageLoaded   bool

	// A test may set these. freshCluster sets them back.
	helm, domain string
	editor       string // for a fix that runs kubectl edit
	outsideLoops bool   // so paste asks for no outside name
}

var shared testCluster

func TestMain(m *testing.M) {
	down, err := shared.claim(fmt.Sprintf("lg%d", os.Getpid()))
	code := 1
	if err == nil {
		code = m.Run()
		err = down()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "cluster.sh failed for %s: %v\n", shared.state, err)
		code = 1
	}
	os.Exit(code)
}

// claim names the cluster. It goes when a pipe closes, so also after a panic, a timeout or a signal.
func (c *testCluster) claim(prefix string) (down func() error, err error) {
	c.prefix, c.state = prefix, filepath.Join(os.TempDir(), "loopguard-cluster-"+prefix)
	reaper := c.script("down-at-eof")
	reaper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := reaper.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() error { lifeline.Close(); return reaper.Wait() }, reaper.Start()
}

// dualStackCluster is one for this test alone, whose first family is IPv6.
func dualStackCluster(t testing.TB) *testCluster {
	c := &testCluster{dualStack: true}
	down, err := c.claim(shared.prefix + "d")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, down()) })
	return c.fresh(t)
}

// freshCluster returns the cluster with healthy stock CoreDNS, as kubeadm installs it.
// The first call starts it; later ones undo what earlier tests did (see reset).
func freshCluster(t testing.TB) *testCluster { return shared.fresh(t) }

func (c *testCluster) fresh(t testing.TB) *testCluster {
	t.Helper()
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err != nil {
		harness.Missing(t, "cgroup v1, and this machine has v2: the test cluster mounts each v1 controller for its nodes. "+
			"Use a virtual machine that boots with systemd.unified_cgroup_hierarchy=0. No other test needs that")
	}
	harness.NeedRoot(t)
	harness.NeedTools(t, "kubeadm", "kubelet", "kubectl", "kube-apiserver", "kube-controller-manager", "kube-scheduler",
		"kube-proxy", "etcd", "helm", "helm3", "containerd", "ctr", "runc", "ip", "iptables", "conntrack", "dnsmasq", "dig",
		"jq", "setcap", "busybox", "gcc", "make")
	c.helm, c.domain, c.editor, c.outsideLoops = "helm", "cluster.local", "false", false
	if c.started {
		require.NoError(t, c.startErr)
		c.reset(t)
	} else {
		c.start(t)
	}
	t.Cleanup(func() {
		if t.Failed() {
			c.dump(t)
		}
	})
	return c
}

func (c *testCluster) start(t testing.TB) {
	up := c.script("up")
	up.Env = append(up.Env, "COREDNS="+harness.Stock(t))
	_, c.startErr = output(up)
	c.started = true
	require.NoError(t, c.startErr)
	c.kubeletConfig = map[string][]byte{}
	for _, node := range nodes {
		config, err := os.ReadFile(c.kubeletConfigPath(node))
		require.NoError(t, err)
		c.kubeletConfig[node] = config
	}
	if !c.dualStack {
		c.awaitDNS(t)
	}
}

// dump logs what explains most failures.
func (c *testCluster) dump(t testing.TB) {
	for _, args := range [][]string{
		{"get", "nodes,pods,endpointslices", "-A", "-o", "wide"},
		{"get", "events", "-A", "--field-selector", "type=Warning"},
		{"logs", "-l", "k8s-app=kube-dns", "--prefix", "--tail", "20"},
		{"logs", "-l", "app.kubernetes.io/component in (node, node-check, rebalance, test)", "--prefix", "--tail", "20"},
	} {
		out, err := c.tryKubectl(args...)
		t.Logf("kubectl %s (error: %v)\n%s", strings.Join(args, " "), err, out)
	}
}

// script returns a call of cluster.sh for this cluster.
func (c *testCluster) script(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(harness.Root(), "test", "cluster", "cluster.sh"), args...)
	cmd.Env = append(os.Environ(), "STATE="+c.state, "PREFIX="+c.prefix, fmt.Sprint("DUAL_STACK=", c.dualStack))
	return cmd
}

// output returns trimmed standard output. An error carries both outputs and wraps *exec.ExitError.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

func mustRun(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := output(cmd)
	require.NoError(t, err)
	return out
}

// command runs on a host, in its root folder, with the administrator's KUBECONFIG.
func (c *testCluster) command(host string, args ...string) *exec.Cmd {
	return c.script(append([]string{"on", host}, args...)...)
}

func (c *testCluster) on(t testing.TB, host string, args ...string) string {
	t.Helper()
	return mustRun(t, c.command(host, args...))
}

// kubectlCommand works in kube-system, unless the arguments name another namespace.
func (c *testCluster) kubectlCommand(args ...string) *exec.Cmd {
	if !slices.Contains(args, "-A") {
		args = append([]string{"--namespace=kube-system"}, args...)
	}
	return c.command("cp", append([]string{"kubectl"}, args...)...)
}

func (c *testCluster) tryKubectl(args ...string) (string, error) {
	return output(c.kubectlCommand(args...))
}

func (c *testCluster) kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return mustRun(t, c.kubectlCommand(args...))
}

// apply puts objects that name no namespace into "default".
func (c *testCluster) apply(t testing.TB, manifest string) {
	t.Helper()
	cmd := c.command("cp", "kubectl", "apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifest)
	mustRun(t, cmd)
}

// awaitRollout waits for a workload in kube-system, such as "deployment/coredns".
func (c *testCluster) awaitRollout(t testing.TB, workload string) {
	t.Helper()
	c.kubectl(t, "rollout", "status", workload, "--timeout", patience.String())
}

// eventually repeats check until its assertions hold.
func eventually(t testing.TB, check func(t *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 500*time.Millisecond)
}

// resolvConfPath is the kubelet's resolvConf on a node.
func (c *testCluster) resolvConfPath(node string) string {
	return filepath.Join(c.state, node, "resolv.conf")
}

// setResolvConf sets a node's /etc/resolv.conf, and the file that its new pods get a copy of.
func (c *testCluster) setResolvConf(t testing.TB, node, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(c.resolvConfPath(node), []byte(content), 0o644))
	c.on(t, node, "cp", c.resolvConfPath(node), "/etc/resolv.conf")
}

// kubeletConfigPath is a file that a test may edit before restartKubelet.
func (c *testCluster) kubeletConfigPath(node string) string {
	return filepath.Join(c.state, node, "kubelet.yaml")
}

func (c *testCluster) restartKubelet(t testing.TB, node string) {
	t.Helper()
	mustRun(t, c.script("restart-kubelet", node))
}

// ourImage returns the name of the image that `make image` builds, loaded on every node.
func (c *testCluster) ourImage(t testing.TB) string {
	t.Helper()
	if !c.imageLoaded {
		dist := filepath.Join(c.state, "dist")
		mustRun(t, exec.Command("make", "-C", harness.Root(), "image", "IMAGE=loopguard:dev", "DIST="+dist))
		mustRun(t, c.script("load", filepath.Join(dist, "loopguard-image.tar")))
		c.imageLoaded = true
	}
	return "loopguard:dev"
}
