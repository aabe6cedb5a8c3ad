package values

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// kubeDNS carries over the settings of the server that CoreDNS replaced, which GKE still runs.
func (f fitter) kubeDNS(settings survey.Read[map[string]string]) {
	if settings.Err != nil && !apierrors.IsNotFound(settings.Err) {
		f.lacks("The ConfigMap kube-dns could not be read (%v): copy its stubDomains to stubDomains, and its upstreamNameservers to upstreams.", settings.Err)
	}
	stubs := decode[map[string][]string](f, settings.Value, "stubDomains")
	for _, zone := range slices.Sorted(maps.Keys(stubs)) {
		if stubs[zone] = f.addressesAmong(stubs[zone], zone); len(stubs[zone]) == 0 {
			delete(stubs, zone)
		}
	}
	if len(stubs) > 0 {
		set(f.Document, "The stubDomains of kube-dns.", "stubDomains", stubs)
	}
	if upstreams := f.addressesAmong(decode[[]string](f, settings.Value, "upstreamNameservers"), "."); len(upstreams) > 0 {
		set(f.Document, "The upstreamNameservers of kube-dns.", "upstreams", upstreams)
	}
}

func decode[T any](f fitter, data map[string]string, key string) (value T) {
	if data[key] != "" {
		if err := json.Unmarshal([]byte(data[key]), &value); err != nil {
			f.lacks("The key %s of the ConfigMap kube-dns is not valid JSON (%v): copy it by hand.", key, err)
		}
	}
	return value
}

func (f fitter) addressesAmong(servers []string, zone string) []string {
	return slices.DeleteFunc(servers, func(server string) bool {
		_, notPlain := netip.ParseAddr(server)
		_, notWithPort := netip.ParseAddrPort(server)
		isName := notPlain != nil && notWithPort != nil
		if isName {
			f.lacks("kube-dns sends %s to %s, and the chart takes only addresses: add that server's.", zone, server)
		}
		return isName
	})
}
