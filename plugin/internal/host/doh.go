package host

import (
	"net"
	"net/http"
	"time"

	"github.com/coredns/coredns/plugin/pkg/proxy"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// tellHTTPStatus makes an HTTP error a reply.HTTPError. forward would parse the error page as a DNS message, and report only that.
func tellHTTPStatus(upstream *proxy.Proxy, source net.IP, timeout time.Duration) {
	inner := http.DefaultTransport.(*http.Transport).Clone()
	inner.TLSClientConfig = upstream.GetHealthchecker().GetTLSConfig()
	inner.DisableKeepAlives = true // as with the other transports' `expire 0s`
	inner.DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: source}}).DialContext
	if doh, ok := any(upstream).(interface{ SetHTTPClient(*http.Client) }); ok { // so that this compiles with a CoreDNS that has no DoH
		doh.SetHTTPClient(&http.Client{Transport: statusTeller{inner}, Timeout: timeout})
	}
}

type statusTeller struct{ http.RoundTripper }

func (s statusTeller) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := s.RoundTripper.RoundTrip(r)
	if err == nil && response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, reply.HTTPError(response.StatusCode)
	}
	return response, err
}
