//go:build system

package deploy

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/test/harness"
)

// ruleFile leaves out `for`, so that rules written back from it fire at once.
type ruleFile struct {
	Groups []struct {
		Name  string `json:"name"`
		Rules []struct {
			Alert       string            `json:"alert"`
			Expr        string            `json:"expr"`
			Annotations map[string]string `json:"annotations"`
		} `json:"rules"`
	} `json:"groups"`
}

func loadRules(t *testing.T) (rules ruleFile) {
	require.NoError(t, yaml.Unmarshal(readFile(t, inChart("monitoring", "alerts.yaml")), &rules))
	require.Len(t, rules.Groups, 1)
	return rules
}

func TestEveryAlertHasCasesAndARunbook(t *testing.T) {
	harness.NeedTools(t, "promtool")
	run(t, "promtool", "test", "rules", inChart("monitoring", "alerts_test.yaml"))
	cases, runbooks := string(readFile(t, inChart("monitoring", "alerts_test.yaml"))), string(readFile(t, inRoot("docs", "monitoring.md")))
	for _, rule := range loadRules(t).Groups[0].Rules {
		assert.Contains(t, cases, "- alertname: "+rule.Alert+"\n", "a case that fires")
		assert.Contains(t, cases, "{alertname: "+rule.Alert+",", "a case that is quiet")
		assert.Equal(t, "docs/monitoring.md#"+strings.ToLower(rule.Alert), rule.Annotations["runbook"])
		assert.Contains(t, runbooks, "\n### "+rule.Alert+"\n")
	}
}

// server is a process of the real binary.
type server struct {
	dns, metrics, corefile string
	stop                   func()
}

// startServer writes SELF in directives as the server's own address.
func startServer(t *testing.T, directives ...string) *server {
	s := &server{dns: harness.FreeAddr(t), metrics: harness.FreeAddr(t)}
	_, port, _ := strings.Cut(s.dns, ":")
	s.corefile = writeFile(t, "Corefile", fmt.Sprintf(".:%s {\nbind 127.0.0.1\nprometheus %s\n%s\n}\n",
		port, s.metrics, strings.ReplaceAll(strings.Join(directives, "\n"), "SELF", s.dns)))
	s.stop = start(t, harness.Ours(t), "-conf", s.corefile)
	return s
}

type prometheus string

func startPrometheus(t *testing.T, servers map[string]*server, nodeOf func(instance string) string) prometheus {
	rules, err := yaml.Marshal(loadRules(t))
	require.NoError(t, err)
	config := fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
		"scrape_configs:\n- job_name: dns\n  static_configs:\n", writeFile(t, "rules.yaml", string(rules)))
	for instance, s := range servers {
		config += fmt.Sprintf("  - {targets: [%q], labels: {instance: %s, node: %s}}\n", s.metrics, instance, nodeOf(instance))
	}
	address := harness.FreeAddr(t)
	start(t, "prometheus", "--config.file", writeFile(t, "prometheus.yml", config), "--web.listen-address", address, "--storage.tsdb.path", t.TempDir())
	return prometheus("http://" + address)
}

// query returns the labels of each series.
func (p prometheus) query(t require.TestingT, expr string) []map[string]string {
	var series []map[string]string
	for _, result := range getJSON[struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}](t, string(p)+"/api/v1/query?query="+url.QueryEscape(expr), "*/*").Data.Result {
		series = append(series, result.Metric)
	}
	return series
}

// awaitAlerts waits until exactly these fire, each written as "NAME INSTANCE".
func (p prometheus) awaitAlerts(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		var firing []string
		for _, labels := range p.query(t, `ALERTS{alertstate="firing"}`) {
			firing = append(firing, strings.TrimSpace(strings.TrimPrefix(labels["alertname"], "Loopguard")+" "+labels["instance"]))
		}
		assert.ElementsMatch(t, want, firing)
	})
}

func TestAlertsAndDashboardOnRealPrometheus(t *testing.T) {
	harness.NeedTools(t, "prometheus")
	api := harness.StartAPIServer(t, harness.FreeAddr(t), harness.NewCert(t, harness.Tomorrow(), "127.0.0.1"),
		"--token-auth-file="+writeFile(t, "tokens.csv", "secret,admin,1,system:masters\n"))
	kubeconfig := func(address string) string {
		return harness.Kubeconfig(t, "https://"+address, api.Serving.File, "secret")
	}
	upstream := startServer(t, "whoami").dns
	var asked atomic.Int32
	lossy := harness.NewMock(t, harness.If(func(q dns.Question) bool { return harness.FromClient(q) && asked.Add(1)%10 == 0 }, harness.Drop, harness.AnswerAs(harness.Primary)))
	lame := harness.NewMock(t, harness.If(harness.Under("lame.test."), harness.After(time.Second, harness.AnswerAs(harness.Primary)), harness.AnswerAs(harness.Primary)))
	servers := map[string]*server{
		"healthy":   startServer(t, "loopguard", "forward . "+upstream, "reload 2s 1s"),
		"synced":    startServer(t, "loopguard", "kubernetes cluster.local {", "kubeconfig "+kubeconfig(api.Addr), "}"),
		"detoured":  startServer(t, "loopguard {", "api_fallback "+api.Addr, "}", "kubernetes cluster.local {", "kubeconfig "+kubeconfig(harness.FreeAddr(t)), "}"),
		"resolver":  startServer(t, "loopguard", "forward . "+upstream, "view loopguard-node {", "expr true", "}"),
		"saved":     startServer(t, "loopguard {", "fallback "+upstream, "}", "forward . SELF"),
		"failing":   startServer(t, "loopguard", "forward . SELF"),
		"spareless": startServer(t, "loopguard {", "fallback "+harness.FreeAddr(t), "}", "forward . "+upstream),
		"lossy":     startServer(t, "loopguard", "forward . "+lossy.Addr),
		"flooded":   startServer(t, "loopguard", "forward . "+lame.Addr+" {", "max_concurrent 1", "}"),
		"unsynced":  startServer(t, "loopguard", "kubernetes cluster.local {", "endpoint http://"+harness.FreeAddr(t), "}"),
	}
	stopAsking := sync.OnceValue(harness.Stream(20*time.Millisecond, func() harness.Who { return harness.Ask(servers["lossy"].dns, "example.test") }))
	defer stopAsking()
	harness.Flood(t, harness.Senders(t, servers["flooded"].dns, ""), "lame.test", 10)
	p := startPrometheus(t, servers, func(instance string) string {
		if instance == "healthy" || instance == "resolver" {
			return "n1"
		}
		return "n2"
	})

	faults := []string{"ForwardingLoop saved", "FallbackActive saved", "ForwardingLoop failing", "NoUsableUpstream failing", "APIUnsynced unsynced",
		"UpstreamDown spareless", "UpstreamLossy lossy", "Overloaded flooded"}
	eventually(t, func(t *assert.CollectT) {
		assert.Len(t, p.query(t, "coredns_loopguard_build_info"), len(servers))
		assert.Len(t, p.query(t, `coredns_loopguard_api_state{state="synced"} == 1`), 2)
	})
	p.awaitAlerts(t, append(faults, "APIFallbackActive detoured")...)

	api.Stop()
	broken := strings.Replace(string(readFile(t, servers["healthy"].corefile)), "loopguard", "loopguard {\nno_such_option\n}", 1)
	require.NoError(t, os.Rename(writeFile(t, "Corefile", broken), servers["healthy"].corefile))
	p.awaitAlerts(t, append(faults, "APIStale synced", "APIStale detoured", "ReloadFailed healthy")...)

	for title, expr := range dashboardQueries(t) {
		eventually(t, func(t *assert.CollectT) {
			_, err := dns.Exchange(new(dns.Msg).SetQuestion("example.test.", dns.TypeA), servers["saved"].dns)
			assert.NoError(t, err)
			assert.NotEmpty(t, p.query(t, expr), "panel %q has no data", title)
		})
	}

	stopAsking()
	for instance, s := range servers {
		if instance != "healthy" && instance != "resolver" {
			s.stop()
		}
	}
	p.awaitAlerts(t, "ReplicasOnOneNode", "ReloadFailed healthy")
	servers["healthy"].stop()
	p.awaitAlerts(t, "NoReplica")
}

// dashboardQueries fills in the variables as Grafana would.
func dashboardQueries(t *testing.T) map[string]string {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ RefID, Expr string }
		}
	}
	require.NoError(t, json.Unmarshal(readFile(t, inChart("monitoring", "dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$instance", ".+", "$__rate_interval", "1m")
	queries := map[string]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			// "> -1" drops NaN, and "or vector(0)" would hide a query that finds nothing.
			queries[panel.Title+" "+target.RefID] = "(" + strings.TrimSuffix(variables.Replace(target.Expr), " or vector(0)") + ") > -1"
		}
	}
	require.NotEmpty(t, queries)
	return queries
}
