package survey

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// throughPort runs talk on one TCP connection to a port of the pod. It opens no local listener.
func throughPort[T any](ctx context.Context, c *client, pod *corev1.Pod, port string, talk func(io.ReadWriter) (T, error)) (T, error) {
	return within(ctx, c.timeout, func(ctx context.Context) (result T, err error) {
		tunnel, err := c.dialPod(pod)
		if err != nil {
			return result, err
		}
		context.AfterFunc(ctx, func() { tunnel.Close() })
		return overTunnel(tunnel, 0, port, talk)
	})
}

// overTunnel runs talk on a new TCP connection, whose id no other in the tunnel may have.
func overTunnel[T any](tunnel httpstream.Connection, id int, port string, talk func(io.ReadWriter) (T, error)) (result T, err error) {
	headers := http.Header{}
	headers.Set(corev1.PortHeader, port)
	headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(id))
	headers.Set(corev1.StreamType, corev1.StreamTypeError)
	errorStream, err := tunnel.CreateStream(headers)
	if err != nil {
		return result, err
	}
	complaint := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(errorStream, 4096))
		complaint <- string(text)
	}()
	headers = headers.Clone()
	headers.Set(corev1.StreamType, corev1.StreamTypeData)
	stream, err := tunnel.CreateStream(headers)
	if err == nil {
		result, err = talk(stream)
	}
	if err != nil { // the node's own words say more than an EOF
		select {
		case text := <-complaint:
			if strings.Contains(text, "connection refused") {
				err = fmt.Errorf("nothing listens on port %s of the pod's loopback address", port)
			} else if text != "" {
				err = errors.New(text)
			}
		case <-time.After(200 * time.Millisecond):
		}
	}
	return result, err
}

// dialPod tries WebSockets and then SPDY, as kubectl does.
func (c *client) dialPod(pod *corev1.Pod) (httpstream.Connection, error) {
	url := c.CoreV1().RESTClient().Post().Resource("pods").Namespace(pod.Namespace).Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.config)
	if err != nil {
		return nil, err
	}
	dialer := portforward.NewFallbackDialerForStreaming(websocket, spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url),
		func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })
	connection, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	return connection, err
}
