//go:build linux && system

package system

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	h "github.com/loopguard/loopguard/test/harness"
)

func (a *apiServer) deleteService(name string) {
	require.NoError(a.t, a.CoreV1().Services("default").Delete(a.t.Context(), name, metav1.DeleteOptions{}))
}

// addVariedObjects makes those of testdata/varied.yaml, and returns every name that they could have, with many that they do not.
func (a *apiServer) addVariedObjects() (names []string) {
	text := readFile(a.t, filepath.Join(h.Root(), "test", "system", "testdata", "varied.yaml"))
	var objects []struct {
		Path           string
		Object, Status json.RawMessage
	}
	require.NoError(a.t, yaml.Unmarshal([]byte(text), &objects))
	client := a.CoreV1().RESTClient()
	for _, o := range objects {
		var created metav1.PartialObjectMetadata
		h.Eventually(a.t, o.Path, func() bool { // a new kind takes a moment to be served
			body, err := client.Post().AbsPath(o.Path).SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body([]byte(o.Object)).DoRaw(a.t.Context())
			if err != nil {
				a.t.Logf("%s: %s", o.Path, body)
			}
			return err == nil && json.Unmarshal(body, &created) == nil
		})
		if o.Status != nil {
			require.NoError(a.t, client.Patch(types.MergePatchType).AbsPath(o.Path, created.Name, "status").
				Body(fmt.Appendf(nil, `{"status": %s}`, o.Status)).Do(a.t.Context()).Error())
		}
	}

	for _, zone := range []string{"svc.cluster.local", "svc.clusterset.local", "lb.example"} {
		for service := range strings.FieldsSeq("web WEB db bare idle alias outside balanced dual missing") {
			for _, prefix := range []string{"", "db-0.", "db-0.east.", "db-pod-1.", "10-244-1-2.", "10-244-2-1.", "_sql._tcp.", "_http._tcp.", "_dns._udp.", "zone-a.pin._zone.", "zone-c.prefer._zone."} {
				names = append(names, prefix+service+".shop."+zone)
			}
		}
		for _, namespace := range []string{"shop", "empty", "missing"} {
			names = append(names, namespace+"."+zone, "web."+namespace+"."+zone, "10-244-9-9."+namespace+".pod.cluster.local")
		}
	}
	for _, ip := range regexp.MustCompile(`\d+\.\d+\.\d+\.\d+|fd00:[\w:]*\w`).FindAllString(text+" 10.96.200.200", -1) {
		reverse, err := dns.ReverseAddr(ip)
		require.NoError(a.t, err)
		names = append(names, reverse)
	}
	return append(names, "cluster.local", "svc.cluster.local", "ns.dns.cluster.local", "dns-version.cluster.local", "example.org.cluster.local", "lb.example")
}
