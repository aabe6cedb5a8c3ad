package probe

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Failure is why a query got no NOERROR or NXDOMAIN. It is zero if it did.
type Failure struct {
	Reason advice.DownReason
	Detail string // only for TLS, where the reason alone does not say what to fix
}

// FailureOf classifies what forward returned.
func FailureOf(m *dns.Msg, err error) Failure {
	network, isNetwork := errors.AsType[net.Error](err)
	switch cause := tlsCause(err); {
	case Read(m).Kind == verdict.Clean:
		return Failure{}
	case m != nil && m.Rcode == dns.RcodeRefused:
		return Failure{Reason: advice.DownRefused}
	case m != nil:
		return Failure{Reason: advice.DownServFail}
	case cause != nil:
		return Failure{advice.DownTLS, cause.Error()}
	case isNetwork && network.Timeout():
		return Failure{Reason: advice.DownTimeout}
	}
	return Failure{Reason: advice.DownUnreachable}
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
