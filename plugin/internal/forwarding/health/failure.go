package health

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// Failure is why a query got no NOERROR or NXDOMAIN. It is zero if it did.
type Failure struct {
	advice.Down
	Rcode int // of the response, or 0 if there was none
}

// With joins what two names of one check have shown. The first counts, unless only the other has a cause.
func (f Failure) With(other Failure) Failure {
	switch {
	case other.Cause == advice.TCPBlocked: // whatever TCP's own failure looks like
		f.Cause = other.Cause
	case f.Cause == advice.TCPBlocked:
		f.Reason = cmp.Or(f.Reason, other.Reason)
	case f.Reason == "" || f.Cause == "" && other.Cause != "":
		return other
	}
	return f
}

func failure(reason advice.DownReason, cause advice.DownCause, detail string) Failure {
	return Failure{Down: advice.Down{Reason: reason, Cause: cause, Detail: detail}}
}

// FailureOf classifies the result of a query to that address.
func FailureOf(result *reply.Result, to netip.Addr) Failure {
	switch m := result.Msg; {
	case result.Answered():
		return Failure{}
	case m == nil:
		return classify(result.Err, to)
	case m.Rcode == dns.RcodeRefused:
		return Failure{advice.Down{Reason: advice.DownRefused}, m.Rcode}
	default:
		return Failure{advice.Down{Reason: advice.DownServFail}, m.Rcode}
	}
}

func classify(err error, to netip.Addr) Failure {
	network, isNetwork := errors.AsType[net.Error](err)
	status, isHTTP := errors.AsType[reply.HTTPError](err)
	switch cause := tlsCause(err); {
	case cause != nil:
		return failure(advice.DownTLS, "", cause.Error())
	case isHTTP && status >= http.StatusInternalServerError:
		return failure(advice.DownServFail, advice.HTTPStatus, status.Error())
	case isHTTP:
		return failure(advice.DownRefused, advice.HTTPStatus, status.Error())
	case isNetwork && network.Timeout():
		return failure(advice.DownTimeout, "", "")
	case isAny(err, syscall.ECONNREFUSED):
		return failure(advice.DownUnreachable, advice.ClosedPort, "")
	case isAny(err, syscall.ENETUNREACH, syscall.EADDRNOTAVAIL, syscall.EAFNOSUPPORT) && to.Is6():
		return failure(advice.DownUnreachable, advice.NoIPv6Route, "")
	case isAny(err, syscall.ENETUNREACH, syscall.EHOSTUNREACH):
		return failure(advice.DownUnreachable, advice.NoRoute, "")
	case isAny(err, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE):
		return failure(advice.DownUnreachable, advice.ConnectionClosed, "")
	}
	return failure(advice.DownUnreachable, "", "")
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

func tlsCause(err error) error {
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return cause
	}
	// An alert from the server has no type of its own.
	if cause, ok := errors.AsType[*net.OpError](err); ok && cause.Op == "remote error" {
		return cause
	}
	return nil
}
