package survey

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/loopguard/loopguard/internal/check"
)

func service(namespace, name, ip string, port int32) corev1.Service {
	return corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.ServiceSpec{ClusterIP: ip, Ports: []corev1.ServicePort{{Port: port}}}}
}

func TestOneSlowOrEndlessListSparesTheRest(t *testing.T) {
	serverTime := time.Now().Add(-3 * time.Hour)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Date", serverTime.UTC().Format(http.TimeFormat))
		switch page := r.URL.Query().Get("continue"); {
		case r.URL.Path == "/api/v1/services":
			_ = json.NewEncoder(w).Encode(corev1.ServiceList{Items: []corev1.Service{service("web", "bind", "10.0.0.9", 53), service("openshift-dns", "dns-default", "10.0.0.10", 53)}})
		case r.URL.Path == "/api/v1/nodes" && page == "":
			fmt.Fprint(w, `{"metadata": {"continue": "second"}, "items": [{}, {}]}`)
		case r.URL.Path == "/api/v1/nodes":
			fmt.Fprint(w, `{"items": [{}]}`)
		case r.URL.Path == "/api/v1/events":
			fmt.Fprint(w, `{"metadata": {"continue": "more"}, "items": [{}]}`)
		case r.URL.Path == "/api/v1/persistentvolumes":
			<-r.Context().Done()
		case r.URL.Query().Has("limit"):
			fmt.Fprint(w, `{"items": []}`)
		default:
			http.NotFound(w, r)
		}
	}))
	defer api.Close()

	snapshot, err := Take(t.Context(), &rest.Config{Host: api.URL, Timeout: 2 * time.Second}, Options{MaxReplicas: 1, Plan: func(*Snapshot) Plan { return Plan{} }, Progress: func(string) {}})
	require.NoError(t, err)
	assert.Equal(t, "openshift-dns/dns-default", snapshot.Namespace+"/"+snapshot.ServiceName)
	assert.NoError(t, snapshot.Nodes.Err)
	assert.Len(t, snapshot.Nodes.Value, 3)
	assert.ErrorIs(t, snapshot.MountEvents.Err, ErrTruncated)
	assert.Len(t, snapshot.MountEvents.Value, maxPages)
	assert.ErrorContains(t, snapshot.Volumes.Err, "no answer within 2s")
	assert.WithinDuration(t, serverTime, snapshot.Now, time.Hour)
}

func TestMostTellingKeepsAHealthyReplica(t *testing.T) {
	var pods []corev1.Pod
	for _, name := range []string{"ready-1", "ready-2", "down-1", "down-2", "down-3"} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: "n"}}
		if strings.HasPrefix(name, "ready") {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		pods = append(pods, pod)
	}
	var names []string
	for _, pod := range mostTelling(pods, 3) {
		names = append(names, pod.Name)
	}
	assert.Equal(t, []string{"down-1", "down-2", "ready-1"}, names)
}

func configMapVolume(name string, items ...corev1.KeyToPath) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Items: items}}}
}

func TestLoadCorefileFromMounts(t *testing.T) {
	pod := &corev1.Pod{Status: corev1.PodStatus{HostIP: "192.0.2.7"}}
	pod.Spec.Volumes = []corev1.Volume{configMapVolume("main", corev1.KeyToPath{Key: "backup", Path: "Corefile"}), configMapVolume("custom"), configMapVolume("single"), {Name: "host"}}
	container := &corev1.Container{
		Command: []string{"/coredns", "-conf=/etc/coredns/Corefile"},
		Env:     []corev1.EnvVar{{Name: "NODE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.hostIP"}}}},
		VolumeMounts: []corev1.VolumeMount{{Name: "main", MountPath: "/etc/coredns/"}, {Name: "custom", MountPath: "/etc/coredns/custom"},
			{Name: "single", MountPath: "/etc/one.conf", SubPath: "key"}, {Name: "host", MountPath: "/host"}},
	}
	data := map[string]map[string]string{
		"main":   {"Corefile": "wrong", "backup": ". {\nforward . {$NODE}\nimport /etc/one.conf\n}\nimport custom/*.server\nimport /host/*.server"},
		"custom": {"corp.server": "corp {\nwhoami\n}", "other": "wrong"},
		"single": {"key": "loop", "keys": "wrong"},
	}
	load := func() (*Corefile, error) {
		return LoadCorefile(pod, container, func(name string) (*corev1.ConfigMap, error) {
			if data[name] == nil {
				return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
			}
			return &corev1.ConfigMap{Data: data[name]}, nil
		})
	}
	file, err := load()
	require.NoError(t, err)
	require.Len(t, file.Config.Blocks, 2)
	assert.Equal(t, "192.0.2.7:53", file.Config.Blocks[0].Forwards[0].To[0].Addr.String())
	assert.NotNil(t, file.Config.Blocks[0].Guard)
	assert.Equal(t, "custom", file.ConfigMaps[file.Config.Blocks[1].File])
	require.Len(t, file.Config.Findings, 1)
	assert.Contains(t, file.Config.Findings[0].Message, "/host/*.server was not checked")

	delete(data, "custom")
	file, err = load()
	require.NoError(t, err, "coredns-custom is optional")
	assert.Len(t, file.Config.Blocks, 1)

	delete(data, "main")
	_, err = load()
	assert.ErrorIs(t, err, ErrNoCorefile)
}

func load(text string) *check.Config {
	return check.Load(check.Source{Name: "Corefile", Data: []byte(text)},
		func(string) ([]check.Source, error) { return nil, errors.ErrUnsupported }, func(string) (string, bool) { return "", false })
}

func TestNeededFollowsTheOptions(t *testing.T) {
	resources := func(options string) (names []string) {
		for _, p := range Needed(load(". {\nkubernetes cluster.local {\n" + options + "\n}\n}")) {
			if p.Verb == "watch" {
				names = append(names, p.Resource)
			}
		}
		return names
	}
	assert.Equal(t, []string{"services", "namespaces", "endpointslices"}, resources("pods insecure"))
	assert.Equal(t, []string{"services", "namespaces", "pods", "serviceimports"}, resources("noendpoints\npods verified\nmulticluster cluster.local"))
	assert.Empty(t, resources("kubeconfig /etc/other"))
}

func TestSampleIsBoundedAndAsksOnlyWhatMustBeKnown(t *testing.T) {
	services := []corev1.Service{service("web", "headless", "None", 80), service("hidden", "a", "10.0.0.1", 80), service("web", "own-block", "10.0.0.2", 80)}
	for i := range 500 {
		services = append(services, service("web", fmt.Sprint("s", i), "10.0.0.3", 80))
	}
	for i := range services {
		services[i].CreationTimestamp = metav1.Unix(int64(1000-i), 0)
	}
	config := load(". {\nkubernetes in-addr.arpa set.test k8s.test {\nmulticluster set.test\nnamespaces web\n}\n}\nown-block.web.svc.k8s.test {\nwhoami\n}")
	block, zone := ClusterZone(config)
	chosen, err := sample(services, config, block, zone)
	require.NoError(t, err)
	require.Len(t, chosen, sampleSize)
	assert.Equal(t, "s0.web.svc.k8s.test.", chosen[0].Name)
	assert.Equal(t, "s499.web.svc.k8s.test.", chosen[sampleSize-1].Name)
}

func TestExchangeWithARealServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		_ = dns.ActivateAndServe(listener, nil, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
			if query.Question[0].Qtype == dns.TypeAAAA && query.CheckingDisabled {
				record, _ := dns.NewRR("six. AAAA 2001:db8::1")
				reply.Rcode, reply.Answer = dns.RcodeSuccess, []dns.RR{record}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()

	answers, err := exchange(conn, []Answer{{Name: "four.", Want: netip.MustParseAddr("192.0.2.1")}, {Name: "six.", Want: netip.MustParseAddr("2001:db8::1")}}, false)
	require.NoError(t, err)
	assert.Equal(t, dns.RcodeNameError, answers[0].Rcode)
	assert.False(t, answers[0].Right())
	assert.True(t, answers[1].Right())
}

func FuzzParseLog(f *testing.F) {
	f.Add("2026-01-02T12:00:00.123456789Z [INFO] a\r\nno stamp\n2026-01-02T12:00:01Z b")
	f.Fuzz(func(t *testing.T, text string) {
		for _, line := range ParseLog(text) {
			require.Contains(t, text, line.Text)
			require.NotContains(t, line.Text, "\n")
		}
	})
}
