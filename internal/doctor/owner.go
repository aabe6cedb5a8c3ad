package doctor

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

const managedBy = "app.kubernetes.io/managed-by"

// source says where an object's owner keeps what it writes over any change. It is empty if no owner shows.
// key is the value that loopguard's chart has for the change, if any.
func source(object metav1.ObjectMeta, key string) string {
	labels, annotations := object.Labels, object.Annotations
	switch controller := metav1.GetControllerOf(&object); {
	case controller != nil:
		return fmt.Sprintf("the %s %s", controller.Kind, controller.Name)
	case labels["helm.toolkit.fluxcd.io/name"] != "":
		return "the values of Flux's HelmRelease " + labels["helm.toolkit.fluxcd.io/name"]
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return "the source of Flux's Kustomization " + labels["kustomize.toolkit.fluxcd.io/name"]
	case annotations["argocd.argoproj.io/tracking-id"] != "":
		application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":")
		return "the source of Argo CD's Application " + application
	case annotations[survey.HelmRelease] != "" && survey.IsChart(labels) && key != "":
		return fmt.Sprintf("the value %s of the Helm release %s", key, annotations[survey.HelmRelease])
	case annotations[survey.HelmRelease] != "":
		return "the values of the Helm release " + annotations[survey.HelmRelease]
	case annotations["objectset.rio.cattle.io/owner-name"] != "":
		return fmt.Sprintf("the k3s manifest %s (the Corefile takes additions from the ConfigMap coredns-custom)", annotations["objectset.rio.cattle.io/owner-name"])
	case labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		return "your provider's settings for this add-on (on AKS, the Corefile takes additions from the ConfigMap coredns-custom)"
	case slices.ContainsFunc(object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "eks" }):
		return "the configuration of the EKS add-on"
	case labels[managedBy] != "":
		return "what " + labels[managedBy] + " makes it from"
	}
	return ""
}

// ownerNote follows a command that changes the object.
func ownerNote(object metav1.ObjectMeta, key string) []string {
	if where := source(object, key); where != "" {
		return []string{finding.Note("The owner of %s may undo that. To make it last, change %s.", object.Name, where)}
	}
	return nil
}

func (e exam) workloadOwner(workload, key string) []string {
	if d := e.deployment(workload); d != nil {
		return ownerNote(d.ObjectMeta, key)
	}
	if set := e.daemonSetNamed(workload); set != nil {
		return ownerNote(set.ObjectMeta, key)
	}
	return nil
}
