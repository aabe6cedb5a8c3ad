//go:build linux && system

package system

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestSelfTest(t *testing.T) {
	isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		token := api.account("coredns", coreRule, sliceRule)
		upstream := h.NewMock(t, h.AnswerAs(h.Primary))
		const swallow = "hosts {\n192.0.2.1 a.test\n}"
		newServer := func(t *testing.T, port int) (s *site, corefile func(lines, options string) string) {
			s = api.newSite(t, token)
			s.Addr, s.Env = fmt.Sprint("10.0.0.1:", port), append(s.Env, fmt.Sprint("LOOPGUARD_SELF_TEST=", port))
			return s, func(lines, options string) string {
				return s.Block(".", "ready %s {\nmonitor continuously\n}\nkubernetes in-addr.arpa Corp.Test {\nkubeconfig %s\n%s\n}\n%s\nloop\nforward . %s",
					s.ready, s.kubeconfig, options, lines, upstream.Addr)
			}
		}

		port := 5300
		for name, c := range map[string]struct{ lines, options, cause string }{
			"hosts":             {swallow, "", "gives SERVFAIL and no record for kubernetes.default.svc.corp.test."},
			"an empty template": {"template ANY ANY {\nrcode NOERROR\n}", "", "gives NOERROR and no record"},
			"acl":               {"acl {\ndrop\n}", "", "does not respond"},
			"healthy":           {"", "", ""},
			"pods only":         {"acl {\nallow net 10.0.0.0/8\nblock\n}", "", ""},
			"other namespaces":  {"", "namespaces kube-system", ""},
		} {
			port++
			t.Run(name, func(t *testing.T) {
				s, corefile := newServer(t, port)
				s.Start(corefile(c.lines, c.options))
				if c.cause == "" {
					h.Eventually(t, "readiness", s.isReady)
					require.Empty(t, s.Lines("code=self-test"))
					return
				}
				h.Eventually(t, "the cause", func() bool { return !s.isReady() && len(s.Lines(c.cause+".*code=self-test")) > 0 })
				require.False(t, s.isReady())
				require.Len(t, s.Lines("code=self-test"), 1)
				require.True(t, s.Reload(corefile("", "")))
				h.Eventually(t, "readiness", s.isReady)
			})
		}
		require.Empty(t, upstream.Seen(h.Under("corp.test.")))

		t.Run("a ready server stays so", func(t *testing.T) {
			s, corefile := newServer(t, 5400)
			s.Start(corefile("", ""))
			h.Eventually(t, "readiness", s.isReady)
			require.True(t, s.Reload(corefile(swallow, "")))
			h.Eventually(t, "readiness", s.isReady)
		})
		t.Run("another port", func(t *testing.T) {
			s, corefile := newServer(t, 5401)
			s.Addr = "10.0.0.1:5402"
			s.Start(corefile("", ""))
			h.Eventually(t, "the cause", func() bool { return !s.isReady() && len(s.Lines("nothing listens on 10.0.0.1:5401")) > 0 })
		})
		t.Run("without the API", func(t *testing.T) {
			s, corefile := newServer(t, 5403)
			restore := s.front.refuse(t)
			s.Start(corefile("", ""))
			require.False(t, s.isReady())
			require.Equal(t, h.Primary, h.Ask(s.Addr, "example.org"))
			restore()
			h.Eventually(t, "readiness", s.isReady)
			require.Empty(t, s.Lines("code=self-test"), "the API is the cause")
		})
	})
}
