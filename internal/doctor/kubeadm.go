package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coredns/corefile-migration/migration"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{name: "kubeadm's next upgrade", cluster: exam.kubeadmUpgrade, needs: []*input{kubeadmInput}, uses: []*input{logInput, metricsInput}})
}

// kubeadmCoreDNS is the newest CoreDNS that a minor release of kubeadm installs. It accepts no later one.
var kubeadmCoreDNS = map[uint]string{30: "1.11.3", 31: "1.11.3", 32: "1.11.3", 33: "1.12.0", 34: "1.12.1", 35: "1.13.1"}

const useChart = "To keep loopguard, install its chart, which kubeadm leaves alone (docs/install.md)."

func (e exam) kubeadmUpgrade() []finding.Finding {
	kubeadm := e.Kubeadm.Value
	if kubeadm == nil || len(kubeadm.Deployments) == 0 {
		return nil
	}
	if len(kubeadm.Deployments) > 1 {
		return []finding.Finding{e.severalDeployments(kubeadm)}
	}
	return append(e.kubeadmImage(kubeadm), e.kubeadmCorefile(kubeadm)...)
}

func hazard(object, message string, fix ...string) finding.Finding {
	return finding.Finding{Code: finding.KubeadmUpgradeHazard, Severity: finding.Warning, Object: object, Message: message, Fix: fix}
}

func (e exam) severalDeployments(kubeadm *survey.Kubeadm) finding.Finding {
	var names []string
	fix := []string{finding.Note("Only kubeadm's own Deployment may have the label. The pods of the others can keep it.")}
	for _, deployment := range kubeadm.Deployments {
		names = append(names, deployment.Name)
		if deployment.Name != "coredns" {
			fix = append(fix, e.kubectl("-n", "kube-system", "label", "deployment/"+deployment.Name, "k8s-app-"))
			fix = append(fix, ownerNote(deployment.ObjectMeta, "")...)
		}
	}
	return hazard("Namespace kube-system", fmt.Sprintf("kubeadm upgrade will stop with \"multiple DNS addon deployments found\": %s have the label %s.", finding.List(names), survey.DNSLabel), fix...)
}

func imageTag(image string) string {
	name, _, _ := strings.Cut(image, "@")
	_, tag, _ := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	return tag
}

func (e exam) kubeadmImage(kubeadm *survey.Kubeadm) []finding.Finding {
	deployment := kubeadm.Deployments[0]
	container := deployment.Spec.Template.Spec.Containers[0]
	object, tag := "Deployment kube-system/"+deployment.Name, imageTag(container.Image)
	installed, newest, tooNew := "", slices.Max(slices.Collect(maps.Keys(kubeadmCoreDNS))), false
	if cluster, err := version.ParseGeneric(kubeadm.KubernetesVersion); err == nil {
		installed, tooNew = kubeadmCoreDNS[cluster.Minor()], cluster.Major() > 1 || cluster.Minor() > newest
	}
	// Only proposed, since the image may be what keeps DNS up.
	fix := []string{finding.Note("Just before the upgrade, go back to the image that this prints: kubeadm config images list | grep coredns")}
	if installed != "" {
		fix = proposed(finding.Note("Just before the upgrade, and only if doctor finds no loop, go back to kubeadm's image (from your own registry, if you have set imageRepository):"),
			e.kubectl("-n", "kube-system", "set", "image", "deployment/"+deployment.Name, container.Name+"=registry.k8s.io/coredns/coredns:v"+installed))
	}
	guarded := slices.ContainsFunc(e.inspected(), func(r *survey.Replica) bool {
		return r.Pod.Namespace == "kube-system" && workload(r.Pod) == "deployment/"+deployment.Name && hasLoopguard(r)
	})
	if guarded {
		fix = append([]string{finding.Note(useChart)}, fix...)
	}
	release := strings.TrimLeft(tag, "v")
	running, err := version.ParseSemantic(release)
	_, known := migration.Versions[release]
	switch {
	case installed != "" && err == nil && running.PreRelease() == "" && running.GreaterThan(version.MustParseSemantic(installed)):
		return []finding.Finding{hazard(object, fmt.Sprintf("The image tag %q is newer than the CoreDNS %s that kubeadm %s installs. "+
			"A kubeadm that does not know that version fails its preflight with \"start version not supported\".", tag, installed, kubeadm.KubernetesVersion), fix...)}
	case !known:
		return []finding.Finding{hazard(object, fmt.Sprintf("kubeadm upgrade will fail its preflight with \"start version not supported\": "+
			"the tag of the image %s is no CoreDNS version that it knows.", container.Image), fix...)}
	case guarded:
		return []finding.Finding{hazard(object, "kubeadm upgrade will put the stock image back, and stock CoreDNS exits on a loop.", finding.Note(useChart))}
	case tooNew:
		f := hazard(object, fmt.Sprintf("This doctor knows kubeadm only up to 1.%d, so it cannot tell whether kubeadm %s accepts the image tag %q.", newest, kubeadm.KubernetesVersion, tag),
			finding.Note("Before the upgrade, see that this passes its preflight on a control-plane node: kubeadm upgrade plan"))
		if err == nil && !running.GreaterThan(version.MustParseSemantic(kubeadmCoreDNS[newest])) {
			f.Severity = finding.Info
		}
		return []finding.Finding{f}
	}
	return nil
}

func (e exam) kubeadmCorefile(kubeadm *survey.Kubeadm) []finding.Finding {
	source := check.Source{Name: survey.ConfigMapFile("kube-system", "coredns", "Corefile"), Data: []byte(kubeadm.Corefile)}
	config := check.Load(source, func(string) ([]check.Source, error) { return nil, check.ErrUnseen }, func(string) (string, bool) { return "", false })
	edit := e.kubectl("-n", "kube-system", "edit", "configmap", "coredns")
	var findings []finding.Finding
	var foreign []string
	for _, d := range directives(config) {
		if check.IsStock(d.Name) {
			continue
		}
		foreign = append(foreign, d.Name)
		advised := "Remove it before the upgrade, or run this Corefile in a Deployment and ConfigMap of your own."
		if d.Name == "loopguard" {
			advised = "Write a bare loop instead, which both images accept. " + useChart
		}
		findings = append(findings, hazard(check.Object(d.Position), fmt.Sprintf("Stock CoreDNS does not know the directive %q. kubeadm upgrade will fail its preflight, "+
			"or put the stock image back under this Corefile, and then new pods crash.", d.Name), finding.Note("%s", advised), edit))
	}
	if len(config.Blocks) == 0 {
		return findings
	}
	if unsupported := unmigratable(kubeadm.Corefile, foreign); len(unsupported) > 0 {
		f := hazard(source.Name, fmt.Sprintf("kubeadm cannot migrate %s. An upgrade that changes the CoreDNS version will report CoreDNSUnsupportedPlugins.", finding.List(unsupported)),
			finding.Note("Check that the new CoreDNS still accepts them, then give kubeadm upgrade --ignore-preflight-errors=CoreDNSUnsupportedPlugins."))
		f.Severity = finding.Info
		findings = append(findings, f)
	}
	return findings
}

// unmigratable asks kubeadm's own library about the newest step that it knows.
func unmigratable(corefile string, except []string) (names []string) {
	defer func() { _ = recover() }() // the library panics on some Corefiles that CoreDNS accepts
	versions := migration.ValidVersions()
	notices, _ := migration.Unsupported(versions[len(versions)-2], versions[len(versions)-1], corefile)
	for _, notice := range notices {
		if !slices.Contains(except, notice.Plugin) {
			names = appendNew(names, strings.TrimSpace(notice.Plugin+" "+notice.Option))
		}
	}
	return names
}
