//go:build !linux

package overload

import (
	"errors"
	"net/netip"
)

// FindSockets works only on Linux.
func FindSockets(netip.AddrPort) (Sockets, error) { return nil, errors.New("this system is not Linux") }
