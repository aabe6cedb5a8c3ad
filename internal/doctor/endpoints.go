package doctor

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func init() {
	register(analyzer{
		name: "the Service's endpoints", cluster: exam.endpoints,
		uses: []*input{serviceInput, endpointsInput, podsInput, deploymentsInput, eventsInput, nodesInput, kubeletsInput, servicesInput},
	})
}

func (e exam) hasEndpoint() bool {
	for _, slice := range e.Endpoints.Value {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; (ready == nil || *ready) && len(slice.Ports) > 0 {
				return true
			}
		}
	}
	return false
}

func (e exam) endpoints() []finding.Finding {
	if sign := e.runByProvider(); sign != "" {
		f := asInfo(skipped(e.serviceObject(), "No replica was checked: cluster DNS has no pods here, and seems to be run by the provider.",
			finding.Note("See the provider's own DNS status. If CoreDNS pods do run behind another Service, name that with --service.")))
		f.Evidence = []string{sign}
		return []finding.Finding{f}
	}
	f := finding.Finding{Code: finding.NoEndpoints, Severity: finding.Error, Object: e.serviceObject()}
	if apierrors.IsNotFound(e.Service.Err) {
		f.Message = "There is no DNS Service: none has this name, and no other one looks like it."
		f.Fix = []string{finding.Note("If it has another name, pass --namespace and --service. Otherwise restore it; under kubeadm, run on a control-plane node: kubeadm init phase addon coredns")}
		return []finding.Finding{f}
	}
	if e.Service.Err != nil || e.Endpoints.Err != nil {
		return nil
	}
	if e.hasEndpoint() {
		return nil
	}
	f.Message = "The DNS Service has no ready endpoint, so every query to it fails."
	f.Fix = []string{finding.Note("Fix what keeps the replicas from being ready: see the other findings."), e.kubectlHere("get", "pods", "-o", "wide")}
	ready := 0
	for i := range e.Pods.Value {
		if survey.IsReady(&e.Pods.Value[i]) {
			ready++
		}
	}
	selector := labels.Set(e.Service.Value.Spec.Selector)
	switch {
	case e.Pods.Err != nil:
	case ready > 0:
		f.Evidence = []string{finding.Count(ready, "replica") + " ready, but in no EndpointSlice with a port"}
		f.Fix = []string{finding.Note("Check the Service's selector and target ports, and that kube-controller-manager runs."), e.kubectlHere("describe", "service", e.ServiceName)}
	case len(e.Pods.Value) > 0:
		f.Evidence = []string{fmt.Sprintf("0 of %s ready", finding.Count(len(e.Pods.Value), "replica"))}
	default:
		f.Evidence = []string{fmt.Sprintf("no pod matches its selector %s", selector)}
		f.Fix = []string{finding.Note("Make the selector and the labels of the DNS pods agree."), e.kubectlHere("get", "pods", "--show-labels"), e.kubectlHere("edit", "service", e.ServiceName)}
		f.Fix = append(f.Fix, ownerNote(e.Service.Value.ObjectMeta, "service.selector")...)
		e.explainNoPods(&f, selector)
	}
	return []finding.Finding{f}
}

func (e exam) explainNoPods(f *finding.Finding, selector labels.Set) {
	for _, deployment := range e.Deployments.Value {
		if len(selector) == 0 || !selector.AsSelector().Matches(labels.Set(deployment.Spec.Template.Labels)) {
			continue
		}
		if replicas := deployment.Spec.Replicas; replicas != nil && *replicas == 0 {
			f.Evidence = append(f.Evidence, fmt.Sprintf("Deployment %s is scaled to 0", deployment.Name))
			f.Fix = append([]string{e.kubectlHere("scale", "deployment/"+deployment.Name, "--replicas=2")}, ownerNote(deployment.ObjectMeta, "replicas")...)
			continue
		}
		f.Fix = []string{finding.Note("See why the Deployment has no pods."), e.kubectlHere("describe", "deployment/"+deployment.Name)}
		if event := lastEvent(e.Events.Value, func(event *corev1.Event) bool {
			return event.Reason == "FailedCreate" && strings.HasPrefix(event.InvolvedObject.Name, deployment.Name+"-")
		}); event != nil {
			f.Evidence = append(f.Evidence, e.quoteEvent(event))
		}
		return
	}
}
