package detour

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

// dialer has the settings of client-go's own.
var dialer = &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}

// New returns a Router for a client, which works until ctx ends. An error says why this client must have none, and what to change.
func New(ctx context.Context, config *rest.Config, configured []string) (*Router, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	findProxy := config.Proxy
	if findProxy == nil {
		findProxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	switch proxy, err := findProxy(&http.Request{URL: server}); {
	case server.Scheme != "https":
		return nil, errors.New("the API is reached over plain HTTP, where no certificate tells it from an impostor: use an https:// address")
	case config.Insecure:
		return nil, errors.New("the API's certificate is not verified, so nothing tells it from an impostor: remove insecure-skip-tls-verify")
	case proxy != nil || err != nil:
		return nil, errors.New("the API is reached through a proxy, which is never bypassed: if it needs none, add its address to NO_PROXY, or remove proxy-url")
	}
	full, err := config.TransportConfig()
	if err != nil {
		return nil, err
	}
	settings := transport.Config{TLS: full.TLS, DisableCompression: full.DisableCompression}
	settings.TLS.ServerName = cmp.Or(settings.TLS.ServerName, server.Hostname())
	return newRouter(ctx, hostPort(server), configured, tlsNetwork{settings}), nil
}

func hostPort(u *url.URL) string { return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443")) }

// tlsNetwork is passed by value, so that each use reads the CA's file afresh.
type tlsNetwork struct{ settings transport.Config }

func (n tlsNetwork) handshake(ctx context.Context, address string) error {
	config, err := transport.TLSConfigFor(&n.settings)
	if err != nil {
		return err
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
	if err == nil {
		conn.Close()
	}
	return err
}

func (n tlsNetwork) transport(ctx context.Context, address string) (http.RoundTripper, error) {
	conns := connrotation.NewDialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
		return dialer.DialContext(ctx, network, address)
	})
	context.AfterFunc(ctx, conns.CloseAll)
	n.settings.DialHolder = &transport.DialHolder{Dial: conns.DialContext}
	return transport.New(&n.settings)
}
