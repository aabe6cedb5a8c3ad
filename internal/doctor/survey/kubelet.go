package survey

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// KubeletConfig is the part of a kubelet's running configuration that concerns DNS.
type KubeletConfig struct {
	ResolvConf    *string
	ClusterDomain string
	ClusterDNS    []string
}

// Kubelet is one node's.
type Kubelet struct {
	KubeletConfig
	Node    string    // empty for the configuration that kubeadm gives to all
	Started time.Time // zero if it is not known
}

func (s *surveyor) askKubelet(ctx context.Context, node, path string) ([]byte, error) {
	return within(ctx, s.timeout, func(ctx context.Context) ([]byte, error) {
		result := s.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix(path).Do(ctx)
		body, _ := result.Raw()
		return body, result.Error()
	})
}

func (s *surveyor) kubeletConfig(ctx context.Context, node string) (KubeletConfig, error) {
	body, err := s.askKubelet(ctx, node, "configz")
	var configz struct{ KubeletConfig KubeletConfig }
	if err == nil && json.Unmarshal(body, &configz) != nil {
		err = errors.New("the kubelet's /configz cannot be read")
	}
	return configz.KubeletConfig, err
}

func (s *surveyor) readKubelet(ctx context.Context, node string) (Kubelet, error) {
	config, err := s.kubeletConfig(ctx, node)
	kubelet := Kubelet{KubeletConfig: config, Node: node}
	if err == nil {
		text, _ := s.askKubelet(ctx, node, "metrics/slis")
		metrics, _ := ParseMetrics(text)
		for _, sample := range metrics["process_start_time_seconds"] {
			kubelet.Started = time.Unix(int64(sample.Value), 0)
		}
	}
	return kubelet, err
}

// readKubelets asks those of the pods' nodes, or else any one. It fails only if nothing is known of any.
func (s *surveyor) readKubelets(ctx context.Context, pods []*corev1.Pod) ([]Kubelet, error) {
	var names []string
	for _, pod := range pods {
		if node := pod.Spec.NodeName; node != "" && !slices.Contains(names, node) {
			names = append(names, node)
		}
	}
	if len(names) == 0 {
		nodes := s.nodes()
		ready := slices.IndexFunc(nodes.Value, func(node corev1.Node) bool { return IsNodeReady(&node) })
		if ready < 0 {
			return nil, nodes.Err
		}
		names = []string{nodes.Value[ready].Name}
	}
	slices.Sort(names)
	reads := make([]Read[Kubelet], len(names))
	var group sync.WaitGroup
	for i, node := range names {
		group.Go(func() { reads[i] = read(s.readKubelet(ctx, node)) })
	}
	group.Wait()
	var kubelets []Kubelet
	for _, kubelet := range reads {
		if kubelet.Err == nil {
			kubelets = append(kubelets, kubelet.Value)
		}
	}
	if len(kubelets) > 0 {
		return kubelets, nil
	}
	var shared Kubelet
	stored, err := s.configMap(ctx, metav1.NamespaceSystem, "kubelet-config")
	if err != nil || yaml.Unmarshal([]byte(stored.Data["kubelet"]), &shared.KubeletConfig) != nil {
		return nil, cmp.Or(reads[0].Err, err)
	}
	return []Kubelet{shared}, nil
}
