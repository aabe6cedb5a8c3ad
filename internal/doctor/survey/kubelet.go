package survey

import (
	"context"
	"encoding/json"
	"errors"
)

// KubeletConfig is the part of a kubelet's running configuration that concerns DNS.
type KubeletConfig struct {
	ResolvConf    *string
	ClusterDomain string
	ClusterDNS    []string
}

func (s *surveyor) kubeletConfig(ctx context.Context, node string) (KubeletConfig, error) {
	body, err := within(ctx, s.timeout, func(ctx context.Context) ([]byte, error) {
		result := s.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("configz").Do(ctx)
		body, _ := result.Raw()
		return body, result.Error()
	})
	var configz struct{ KubeletConfig KubeletConfig }
	if err == nil && json.Unmarshal(body, &configz) != nil {
		err = errors.New("the kubelet's /configz cannot be read")
	}
	return configz.KubeletConfig, err
}

func (s *surveyor) kubeletResolvConf(ctx context.Context, node string) (string, error) {
	config, err := s.kubeletConfig(ctx, node)
	if err != nil {
		return "", err
	}
	if config.ResolvConf == nil {
		return "", errors.New("the kubelet's /configz names no resolvConf")
	}
	return *config.ResolvConf, nil
}
