package corefile

import (
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/parse"
	"github.com/coredns/coredns/plugin/pkg/transport"
)

// Kind says what a Target names.
type Kind int

// The kinds of Target.
const (
	Address  Kind = iota // an IP address
	File                 // a resolv.conf
	HostName             // anything else; forward looks it up when it starts
)

// Target is one TO of a forward or a fallback.
type Target struct {
	Position
	Text       string // as written
	Kind       Kind
	Transport  string         // "dns", "tls", "https" or "quic"; others are parsed but not supported
	Addr       netip.AddrPort // of an Address
	ServerName string         // for TLS, from the %name syntax
	Path       string         // of a File, or of the File that an Address came from
	OfHost     bool           // from host_resolvers: the file may be missing, and its servers are tried first
}

var defaultPorts = map[string]string{
	transport.DNS: transport.Port, transport.TLS: transport.TLSPort,
	transport.HTTPS: transport.HTTPSPort, transport.QUIC: transport.QUICPort,
}

// ParseTarget classifies text as forward does, except that a path is a File even while it is missing.
func ParseTarget(text string, at Position) Target {
	target := Target{Position: at, Text: text, Kind: HostName}
	var rest string
	target.Transport, rest = parse.Transport(text)
	host, port, err := net.SplitHostPort(rest)
	if err != nil {
		host, port = strings.Trim(rest, "[]"), defaultPorts[target.Transport]
	}
	host, target.ServerName, _ = strings.Cut(host, "%")
	addr, addrErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	switch {
	case addrErr == nil && portErr == nil:
		target.Kind, target.Addr = Address, netip.AddrPortFrom(addr.Unmap(), uint16(number))
	case addrErr != nil && looksLikeFile(rest, target.Transport):
		return Target{Position: at, Text: text, Kind: File, Transport: transport.DNS, Path: rest}
	}
	return target
}

func looksLikeFile(text, scheme string) bool {
	if _, err := os.Stat(text); err == nil {
		return true
	}
	_, notNetwork := netip.ParsePrefix(text)
	return scheme == transport.DNS && notNetwork != nil && !strings.Contains(text, "://") &&
		(strings.ContainsAny(text, `/\`) || strings.HasSuffix(text, ".conf"))
}

// IsPipe reports whether a File is a pipe, which can be read only once.
func (t Target) IsPipe() bool {
	info, err := os.Stat(t.Path)
	return err == nil && info.Mode()&os.ModeNamedPipe != 0
}

// Supported reports whether forward can use the target's transport.
func (t Target) Supported() bool { return defaultPorts[t.Transport] != "" }

// Encrypted reports whether queries to the target are encrypted.
func (t Target) Encrypted() bool { return t.Supported() && t.Transport != transport.DNS }

// At returns the Address that a File or HostName target stands for.
func (t Target) At(addr netip.AddrPort, origin Position) Target {
	return Target{Position: origin, Text: t.Text, Kind: Address, Transport: t.Transport, Addr: addr, ServerName: t.ServerName, Path: t.Path, OfHost: t.OfHost}
}

// Specs returns the Spec of each target.
func Specs(targets []Target) []string {
	specs := make([]string, len(targets))
	for i, target := range targets {
		specs[i] = target.Spec()
	}
	return specs
}

// Spec returns an Address in the one spelling that identifies it, which forward also accepts.
func (t Target) Spec() string {
	if t.Transport == transport.DNS {
		return t.Addr.String()
	}
	host := t.Addr.Addr().String()
	if t.ServerName != "" {
		host += "%" + t.ServerName
	}
	return t.Transport + "://" + net.JoinHostPort(host, strconv.Itoa(int(t.Addr.Port())))
}
