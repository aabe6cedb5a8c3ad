package test

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestLogNamesTheCause(t *testing.T) {
	t.Parallel()
	cert := h.NewCert(t, h.Tomorrow(), "127.0.0.1")
	pair, err := tls.LoadX509KeyPair(cert.File, cert.KeyFile)
	require.NoError(t, err)
	secure := &tls.Config{Certificates: []tls.Certificate{pair}}

	udpOnly := func(t *testing.T) string {
		conn, err := net.ListenPacket("udp", h.FreeAddr(t))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		mock := h.NewMock(t, h.AnswerAs(h.Primary))
		go func() { _ = dns.ActivateAndServe(nil, conn, mock) }()
		return conn.LocalAddr().String()
	}
	hangsUp := func(t *testing.T) string {
		listener, err := tls.Listen("tcp", h.FreeAddr(t), secure)
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.(*tls.Conn).Handshake()
				conn.Close()
			}
		}()
		return "tls://" + listener.Addr().String()
	}
	httpStatus := func(status int) func(*testing.T) string {
		return func(t *testing.T) string {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", status) }))
			server.TLS = secure
			server.StartTLS()
			t.Cleanup(server.Close)
			return server.URL
		}
	}
	closed := func(t *testing.T) string { return h.FreeAddr(t) }

	for name, c := range map[string]struct {
		upstream      func(*testing.T) string
		options, want string
	}{
		"a closed port":            {closed, "", `its port is closed\..* reason=unreachable .* cause=closed-port`},
		"the same under force_tcp": {closed, "force_tcp", `its port is closed\..* reason=unreachable .* cause=closed-port`},
		"no TCP under force_tcp":   {udpOnly, "force_tcp", `answers over UDP but not over TCP.*remove force_tcp.* reason=unreachable .* cause=tcp-blocked`},
		"DoT hangs up":             {hangsUp, "", `closes it without an answer.* reason=unreachable .* cause=connection-closed`},
		"DoH forbids":              {httpStatus(http.StatusForbidden), "", `\(HTTP 403 Forbidden\).* reason=refused .* cause=http-status`},
		"DoH fails":                {httpStatus(http.StatusBadGateway), "", `\(HTTP 502 Bad Gateway\).* reason=servfail .* cause=http-status`},
	} {
		for _, guard := range []string{"loopguard", "loopguard { fallback_when_down }"} {
			t.Run(name+" "+guard, func(t *testing.T) {
				t.Parallel()
				s := h.NewServer(t).Serve("%s\nforward . %s {\nmax_fails 0\ntls %s\n%s\n}", guard, c.upstream(t), cert.File, c.options)
				require.Equal(t, h.ServFail, askPatiently(s))
				line := s.AwaitLine(downLine)
				require.Regexp(t, c.want, line)
				require.Contains(t, line, "Queries fail, since nothing else is set.")
			})
		}
	}
}
