package steps

import (
	"fmt"
	"slices"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// keepService frees the Service from the distribution, which would delete it with its CoreDNS. It then belongs to nobody, so an uninstall leaves it too.
func (s *script) keepService() {
	service := s.Service.Value
	switch inventory := service.Annotations["config.k8s.io/owning-inventory"]; {
	case survey.IsChart(service.Labels):
	case service.Annotations[survey.HelmRelease] != "":
		release, namespace := service.Annotations[survey.HelmRelease], service.Annotations[survey.HelmNamespace]
		s.note("Removing the Helm release %s, as RKE2's --disable does, deletes the Service. Helm heeds only the release's own manifest, so", release)
		s.note(`first give it the value service.annotations: {helm.sh/resource-policy: keep} (on RKE2, in its HelmChartConfig), and see that in`)
		s.note("helm get manifest %s -n %s", release, namespace)
	case service.Labels["objectset.rio.cattle.io/hash"] != "":
		s.note("With this label, k3s's --disable coredns leaves what the replicas need.")
		s.kubectl(slices.Concat([]string{"label", "--overwrite", "service/" + service.Name}, s.mountedConfigMaps(), []string{"objectset.rio.cattle.io/prune=false"})...)
	case inventory != "":
		s.note("Once Talos's CoreDNS is disabled, talosctl upgrade-k8s deletes what its inventory lists. Run this between the two, and check with --dry-run.")
		s.kubectl("patch", "configmap/"+inventory, "-p", fmt.Sprintf(`{"data":{"%s_%s__Service":null}}`, service.Namespace, service.Name))
	}
}

// mountedConfigMaps returns those that exist, and that the chart's replicas read.
func (s *script) mountedConfigMaps() (names []string) {
	if file := s.Chart.Corefile.Value; file != nil {
		for name := range file.Metadata {
			names = append(names, "configmap/"+name)
		}
	}
	slices.Sort(names)
	return names
}
