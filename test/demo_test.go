package test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	out := h.Run(t, "go", append(append([]string{"run"}, h.GoFlags...), "./demo", h.Ours(t), filepath.Join(h.Root(), "Corefile.example"))...)
	require.Contains(t, out, "forwarding loop: upstream 127.0.0.1")
	require.Contains(t, out, "192.0.2.80")
	require.Regexp(t, `coredns_loopguard_fallback_active\{.*\} 1`, out)
}
