package corefile

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxAPIAddresses limits the API server's other addresses, which are all tried at once.
const MaxAPIAddresses = 15

// hostName leaves out what ends in a number, which is a mistyped IP address.
var hostName = regexp.MustCompile(`^(?i)([\w-]{1,63}\.)*[a-z][\w-]{0,62}\.?$`)

// APIFallback is the api_fallback option. Its Position is zero if the option is not set.
type APIFallback struct {
	Position
	Off       bool
	Addresses []string // HOST:PORT
}

func (a *APIFallback) add(args []string, at Position) error {
	const example = "as in 192.0.2.10:6443 or [2001:db8::10]:6443"
	if len(args) == 0 {
		return &Error{Position: at, Message: "api_fallback needs off, or the API server's own addresses, " + example}
	}
	a.Position = at
	for _, arg := range args {
		switch on, isSwitch := switches[strings.ToLower(arg)]; {
		case isSwitch && !on:
			a.Off = true
		case !isHostPort(arg):
			return newError(at, fmt.Sprintf("bad API address %q", arg), "write HOST:PORT with no scheme, "+example)
		case len(a.Addresses) == MaxAPIAddresses:
			return newError(at, fmt.Sprintf("more than %d API addresses", MaxAPIAddresses), "remove some")
		case !slices.Contains(a.Addresses, arg):
			a.Addresses = append(a.Addresses, arg)
		}
	}
	if a.Off && len(a.Addresses) > 0 {
		return newError(at, "the second way to the API is both turned off and given addresses", "remove one or the other")
	}
	return nil
}

func isHostPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	number, portErr := strconv.ParseUint(port, 10, 16)
	_, addrErr := netip.ParseAddr(host)
	return err == nil && portErr == nil && number > 0 && (addrErr == nil || hostName.MatchString(host))
}
