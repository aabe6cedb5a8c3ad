package survey

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Kubeadm is what `kubeadm upgrade` reads about CoreDNS. It looks only in kube-system.
type Kubeadm struct {
	KubernetesVersion string
	Deployments       []appsv1.Deployment // those with DNSLabel
	Corefile          string              // of the ConfigMap coredns
}

func (s *surveyor) readKubeadm(ctx context.Context) (*Kubeadm, error) {
	stored, err := s.configMap(ctx, metav1.NamespaceSystem, "kubeadm-config")
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var cluster struct {
		KubernetesVersion string
		DNS               struct{ Disabled bool }
	}
	if err := yaml.Unmarshal([]byte(stored.Data["ClusterConfiguration"]), &cluster); err != nil || cluster.DNS.Disabled {
		return nil, err
	}
	deployments := list[appsv1.Deployment](ctx, s.client, s.AppsV1().Deployments(metav1.NamespaceSystem).List, metav1.ListOptions{LabelSelector: DNSLabel})
	if deployments.Err != nil {
		return nil, deployments.Err
	}
	corefile, err := s.configMap(ctx, metav1.NamespaceSystem, "coredns")
	if apierrors.IsNotFound(err) { // kubeadm then leaves DNS alone
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &Kubeadm{cluster.KubernetesVersion, deployments.Value, corefile.Data["Corefile"]}, nil
}
