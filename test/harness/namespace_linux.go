package harness

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const insideEnv = "LOOPGUARD_TEST_INSIDE"

// dieWithParent leaves nothing behind when a test binary times out.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// Isolated runs body in a copy of the test binary that has network and mount namespaces
// of its own. Every address is free there, and no packet can leave.
func Isolated(t *testing.T, body func(*testing.T)) {
	t.Helper()
	if os.Getenv(insideEnv) == t.Name() {
		Run(t, "ip", "link", "set", "lo", "up")
		body(t)
		return
	}
	NeedRoot(t)
	NeedTools(t, "ip")
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.timeout=20m", "-test.run="+strings.Join(pattern, "/"))
	cmd.Env = append(os.Environ(), insideEnv+"="+t.Name(), "LOOPGUARD_TEST_OURS="+Ours(t), "LOOPGUARD_TEST_STOCK="+Stock(t))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	dieWithParent(cmd)
	out, err := cmd.CombinedOutput()
	// The inner run's own verdict lines would confuse tools that read test output.
	text := regexp.MustCompile(`(?m)^\s*(=== |--- |PASS$|FAIL$).*\n`).ReplaceAllString(string(out), "")
	require.NoError(t, err, text)
	if strings.Contains(string(out), "--- SKIP: "+t.Name()+" ") {
		t.Skip(text)
	}
	require.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
	if text != "" {
		t.Log(text)
	}
}

// AddAddresses gives the isolated test's loopback interface more addresses.
func AddAddresses(t testing.TB, addresses ...string) {
	t.Helper()
	require.NotEmpty(t, os.Getenv(insideEnv), "only inside Isolated")
	for _, address := range addresses {
		Run(t, "ip", "address", "add", address, "dev", "lo")
	}
}

// Overlay lets the isolated test change files under dir without touching the machine's.
func Overlay(t testing.TB, dir string) {
	t.Helper()
	require.NotEmpty(t, os.Getenv(insideEnv), "only inside Isolated")
	require.NoError(t, syscall.Mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+t.TempDir()+",workdir="+t.TempDir()))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}
