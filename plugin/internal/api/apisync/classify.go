package apisync

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/loopguard/loopguard/internal/advice"
)

// Identify reads a request's URL. The plugin makes all its requests for every namespace at once.
func Identify(u *url.URL) Request {
	parts := strings.Split(strings.Trim(u.Path, "/"), "/")
	query := u.Query()
	id := Stream{Resource: parts[len(parts)-1], Selector: query.Get("labelSelector")}
	if n := len(parts); n >= 4 && parts[n-4] == "apis" {
		id.Group = parts[n-3]
	}
	timeout, _ := time.ParseDuration(query.Get("timeoutSeconds") + "s") // 0 if there is none
	switch {
	case query.Get("watch") != "true":
		return Request{Stream: id, Kind: List}
	case query.Get("sendInitialEvents") == "true":
		return Request{id, InitialWatch, timeout}
	}
	return Request{id, Watch, timeout}
}

// FromStatus classifies a response that is not a success.
func FromStatus(code int, kind Kind) Failure {
	detail := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", code, http.StatusText(code)))
	switch {
	case code == http.StatusUnauthorized:
		return Failure{advice.Unauthorized, detail}
	case code == http.StatusForbidden:
		return Failure{advice.Forbidden, detail}
	case code == http.StatusNotFound:
		return Failure{advice.NotFound, detail}
	case code == http.StatusTooManyRequests:
		return Failure{advice.Throttled, detail}
	case code >= http.StatusInternalServerError:
		return Failure{advice.ServerError, detail}
	case code == http.StatusGone, kind == InitialWatch:
		return Failure{} // routine: client-go lists again
	}
	return Failure{advice.Other, detail}
}

// FromError classifies a request that got no response.
func FromError(err error) Failure {
	if failure, ok := fromTLS(err); ok {
		return failure
	}
	netErr, isNetErr := errors.AsType[net.Error](err)
	_, isLookup := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return Failure{}
	case isLookup:
		return Failure{advice.Unreachable, "its host name does not resolve"}
	case errors.Is(err, syscall.ECONNREFUSED):
		return ConnectionRefused
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE), errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), utilnet.IsProbableEOF(err):
		return Failure{advice.Refused, "the connection is closed without a reply"}
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EADDRNOTAVAIL):
		return Failure{advice.Unreachable, "no route to host"}
	case errors.Is(err, syscall.EPERM), errors.Is(err, syscall.EACCES):
		return Failure{advice.Unreachable, "this node's firewall forbids the connection"}
	case isNetErr && netErr.Timeout():
		return NoReply
	}
	// Other errors' text may quote the server, or change with every attempt.
	return Failure{advice.Other, "the request failed"}
}

func fromTLS(err error) (Failure, bool) {
	var detail string
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		detail = "wrong CA: its certificate is signed by an unknown authority"
	} else if _, ok := errors.AsType[x509.HostnameError](err); ok {
		detail = "wrong name: its certificate is not valid for this address"
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		detail = "its certificate has expired or is not yet valid by this node's clock"
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		detail = "its certificate is not valid"
	} else if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		detail = "it does not speak TLS"
	} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		detail = "it rejects the handshake or the client certificate"
	}
	return Failure{advice.TLS, detail}, detail != ""
}
