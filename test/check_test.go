package test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
	h "github.com/loopguard/loopguard/test/harness"
)

// sampleArgs are for the directives that do not start bare. NUMBER and FREE differ between two uses.
var sampleArgs = map[string]string{
	"autopath":   "resolv.conf",
	"auto":       "{\ndirectory .\n}",
	"bind":       "127.0.0.1NUMBER",
	"dnstap":     "tap.sock",
	"dynupdate":  "example {\nfile db\nallow key. * A\n}",
	"etcd":       "{\nendpoint http://WEB\n}",
	"file":       "db example",
	"forward":    ". UPSTREAM",
	"geoip":      "PLUGINS/geoip/testdata/GeoLite2-City.mmdb",
	"grpc":       ". WEB",
	"header":     "{\nresponse set ra\n}",
	"health":     "FREE",
	"hosts":      "/dev/null",
	"kubernetes": "cluster.local {\nendpoint http://WEB\nstartup_timeout 1ms\n}",
	"nomad":      "{\naddress http://WEB\n}",
	"on":         "startup true",
	"pprof":      "FREE",
	"prometheus": "FREE",
	"ready":      "FREE",
	"rewrite":    "name a.example b.example",
	"root":       ".",
	"secondary":  "zoneNUMBER.example {\ntransfer from UPSTREAM\n}",
	"sign":       "db example {\ndirectory .\n}",
	"template":   "IN A",
	"timeouts":   "{\nread 5s\n}",
	"tls":        "CERT KEY",
	"trace":      "zipkin WEB",
	"transfer":   "{\nto *\n}",
	"view":       "viewNUMBER {\nexpr true\n}",
}

func checkFindsAnError(t *testing.T, text string) bool {
	findings, err := check.Run(check.Source{Name: "Corefile", Data: []byte(text)}, nil)
	require.NoError(t, err)
	return finding.HasError(findings)
}

func TestCheckKnowsWhichPluginsMayAppearOnce(t *testing.T) {
	t.Parallel()
	plugins := filepath.Join(strings.TrimSpace(h.Run(t, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/coredns/coredns")), "plugin")
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }))
	t.Cleanup(web.Close)
	cert, to := h.NewCert(t, h.Tomorrow(), "127.0.0.1"), upstream(t, h.Primary)

	starts := func(t *testing.T, name string, numbers ...string) bool {
		s := h.NewServer(t)
		h.WriteFile(t, s.Dir, "db", "example. 60 IN SOA ns.example. root.example. 1 60 60 60 60\nexample. 60 IN NS ns.example.\n")
		h.WriteFile(t, s.Dir, "resolv.conf", "search example\n")
		text := "example:" + strings.TrimPrefix(s.Addr, "127.0.0.1:") + " {\nbind 127.0.0.1\n"
		if name == "k8s_external" {
			text += "kubernetes " + strings.ReplaceAll(sampleArgs["kubernetes"], "WEB", web.Listener.Addr().String()) + "\n"
		}
		for _, number := range numbers {
			text += strings.NewReplacer("NUMBER", number, "FREE", h.FreeAddr(t), "WEB", web.Listener.Addr().String(), "UPSTREAM", to,
				"PLUGINS", plugins, "CERT", cert.File, "KEY", cert.KeyFile).Replace(name + " " + sampleArgs[name] + "\n")
		}
		text += "}\n"
		s.Launch(text)
		defer s.Stop()
		started := func() bool { return strings.Contains(s.Log(), "CoreDNS-") }
		h.Eventually(t, "the server to start or exit", func() bool { return s.Exited() || started() })
		require.Equal(t, !started(), checkFindsAnError(t, text), "%s%s", text, s.Log())
		return started()
	}
	for _, name := range corefile.Directives {
		t.Run(name, func(t *testing.T) {
			switch name {
			case "azure", "clouddns", "route53": // their setup calls a cloud, so it is read instead
				setup, err := os.ReadFile(filepath.Join(plugins, name, "setup.go"))
				require.NoError(t, err)
				require.Equal(t, strings.Contains(string(setup), "ErrOnce"), checkFindsAnError(t, ". {\n"+name+"\n"+name+"\n}"))
			case "bind":
				h.NeedLoopback(t, "127.0.0.11")
				h.NeedLoopback(t, "127.0.0.12")
				fallthrough
			default:
				require.True(t, starts(t, name, "1"), "give it arguments in sampleArgs")
				starts(t, name, "1", "2")
			}
		})
	}
}
