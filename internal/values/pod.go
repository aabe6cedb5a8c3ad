package values

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

// chartTolerates has the keys in the chart's default tolerations, and the old name of one.
var chartTolerates = []string{"CriticalAddonsOnly", "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master",
	corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady}

// switchValues has the chart's value for each variable that turns something on.
var switchValues = map[string]string{
	corefile.HostResolversEnv: "hostResolvers", corefile.FallbackWhenDownEnv: "fallbackWhenDown", corefile.EventsEnv: "events",
}

// stock carries over what serves now.
func (f fitter) stock() {
	stock := f.Behind.Value.Stock
	switch {
	case f.Behind.Err != nil:
		f.lacks("What serves DNS now could not be read (%v): compare its Corefile with the chart's own.", f.Behind.Err)
		return
	case stock == nil && f.Service.Value != nil:
		f.lacks("No other Deployment or DaemonSet is behind the Service, so no Corefile was read. For a release that is installed, use helm get values.")
		return
	case stock == nil:
		return
	}
	f.corefile(stock)
	f.placement(stock)
	if stock.Container != nil {
		f.process(stock)
	}
}

func (f fitter) placement(stock *survey.Workload) {
	spec := stock.Pod.Spec
	if stock.Replicas > 2 {
		set(f.Document, "As many as "+stock.Name+" has now.", "replicas", stock.Replicas)
	}
	if app := stock.Pod.Labels[appLabel]; app != "" && !f.podLabels.Has(appLabel) {
		f.podLabels[appLabel] = app
		set(f.Document, "NetworkPolicies may select cluster DNS by this.", "podLabels", map[string]string{appLabel: app})
	}
	if len(spec.NodeSelector) > 0 && !maps.Equal(spec.NodeSelector, map[string]string{corev1.LabelOSStable: "linux"}) {
		set(f.Document, "The nodes that "+stock.Name+" may use.", "nodeSelector", spec.NodeSelector)
	}
	affinity := cmp.Or(spec.Affinity, &corev1.Affinity{})
	if affinity.NodeAffinity != nil {
		set(f.Document, "The node affinity of "+stock.Name+".", "affinity", corev1.Affinity{NodeAffinity: affinity.NodeAffinity})
	}
	if survey.Repels(stock.Pod) {
		f.lacks("The pods of %s keep other DNS pods off their nodes: run kubectl loopguard steps in before you install.", stock.Name)
	}
	for _, autoscaler := range f.Behind.Value.Autoscalers {
		f.lacks("deployment/%s scales %s, and will not scale the chart: set replicas or autoscaling. kubectl loopguard steps in stops it.", autoscaler.Name, stock.Name)
	}
	var taints []string
	for _, toleration := range spec.Tolerations {
		if !slices.Contains(chartTolerates, toleration.Key) {
			taints = append(taints, cmp.Or(toleration.Key, "any taint"))
		}
	}
	if len(taints) > 0 {
		f.lacks("%s also tolerates %s: if your nodes need that, add it to the chart's tolerations.", stock.Name, finding.List(taints))
	}
}

// env turns the variables of an image swap into the chart's values. As plain variables, they would
// lack their mounts and permission, and would override a fallback that is given to Helm.
func (f fitter) env(stock *survey.Workload) {
	var env []corev1.EnvVar
	for _, v := range stock.Container.Env {
		comment := v.Name + " in " + stock.Name + "."
		switch {
		case v.Name == "GOMEMLIMIT", v.Name == corefile.SnapshotEnv: // the chart sets its own
		case v.Name == corefile.FallbackEnv && v.Value != "":
			set(f.Document, comment, "fallback", strings.Fields(strings.ReplaceAll(v.Value, ",", " ")))
		case switchValues[v.Name] != "" && isOn(stock.Container.Env, v.Name):
			set(f.Document, comment, switchValues[v.Name], true)
		default:
			env = append(env, v)
		}
	}
	if len(env) > 0 {
		set(f.Document, "The variables of "+stock.Name+".", "env", env)
	}
}

func isOn(env []corev1.EnvVar, name string) bool {
	return slices.ContainsFunc(env, func(v corev1.EnvVar) bool {
		return v.Name == name && slices.Contains([]string{"true", "on"}, strings.ToLower(strings.TrimSpace(v.Value)))
	})
}

func (f fitter) process(stock *survey.Workload) {
	spec, container := stock.Pod.Spec, stock.Container
	f.env(stock)
	if len(spec.ImagePullSecrets) > 0 {
		set(f.Document, "The pull secrets of "+stock.Name+".", "imagePullSecrets", spec.ImagePullSecrets)
	}
	var flags []string
	for _, arg := range container.Args {
		if name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "="); strings.HasPrefix(arg, "-") && name != "conf" {
			flags = append(flags, arg)
		}
	}
	var unmatched []string
	for what, has := range map[string]bool{
		"the flags " + finding.List(flags): len(flags) > 0,
		"hostNetwork":                      spec.HostNetwork,
		"envFrom":                          len(container.EnvFrom) > 0,
		"other containers":                 len(spec.Containers)+len(spec.InitContainers) > 1,
		"a dnsConfig":                      spec.DNSConfig != nil,
	} {
		if has {
			unmatched = append(unmatched, what)
		}
	}
	if slices.Sort(unmatched); len(unmatched) > 0 {
		f.lacks("%s has %s, for which the chart has no value.", stock.Name, strings.Join(unmatched, ", "))
	}
}
