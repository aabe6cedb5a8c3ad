// Package kubetap watches the kubernetes plugin's own API client. A check with a client
// of its own would cost requests, and would test another connection.
package kubetap

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"runtime"

	"github.com/coredns/coredns/coremain"
	"github.com/coredns/coredns/plugin/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/loopguard/loopguard/plugin/internal/api/redial"
)

// Attach gives k, which must not have started, a client that reports to the returned Tap, and redials until ctx ends.
// prepare may change the client's config first. After an error, k still has its stock client.
func Attach(ctx context.Context, k *kubernetes.Kubernetes, prepare func(*rest.Config)) (*Tap, error) {
	config, err := clientConfig(k)
	if err != nil {
		return nil, err
	}
	prepare(config)
	tap := newTap(addressOf(config), k)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return redial.Wrap(ctx, transport{next, tap}) })

	stock := k.ClientConfig
	defer func() { k.ClientConfig = stock }()
	k.ClientConfig = fixedConfig{config: config}
	// The hooks that the plugin has registered read its client late, so these new ones are not needed.
	if _, _, err := k.InitKubeCache(context.Background()); err != nil {
		return nil, err
	}
	return tap, nil
}

// clientConfig must give what the plugin's private getClientConfig gives. TestSameRequestsAsStock is the alarm.
func clientConfig(k *kubernetes.Kubernetes) (config *rest.Config, err error) {
	switch {
	case k.ClientConfig != nil:
		return k.ClientConfig.ClientConfig()
	case len(k.APIServerList) > 0:
		config, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{}, &clientcmd.ConfigOverrides{
			ClusterInfo: clientcmdapi.Cluster{Server: k.APIServerList[0], CertificateAuthority: k.APICertAuth},
			AuthInfo:    clientcmdapi.AuthInfo{ClientCertificate: k.APIClientCert, ClientKey: k.APIClientKey},
		}).ClientConfig()
	default:
		config, err = rest.InClusterConfig()
	}
	if err != nil {
		return nil, err
	}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	config.UserAgent = fmt.Sprintf("%s/%s git_commit:%s (%s/%s/%s)",
		coremain.CoreName, coremain.CoreVersion, coremain.GitCommit, runtime.GOOS, runtime.GOARCH, runtime.Version())
	return config, nil
}

// addressOf leaves out the parts of the URL that can hold a secret.
func addressOf(config *rest.Config) string {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return "server"
	}
	return (&url.URL{Scheme: server.Scheme, Host: server.Host}).String()
}

// The alias keeps the embedded field's name from clashing with the method's.
type unusedMethods = clientcmd.ClientConfig

type fixedConfig struct {
	unusedMethods
	config *rest.Config
}

func (f fixedConfig) ClientConfig() (*rest.Config, error) { return f.config, nil }
