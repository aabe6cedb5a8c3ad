package main

import (
	"fmt"
	"log"
	"net/netip"
	"os"
	"strings"

	"github.com/loopguard/loopguard/internal/resolvconf"
)

// writeOtherNameservers keeps the node resolver from forwarding to itself. loopguard would
// survive that, but would rightly report a loop on every node for as long as it runs.
func writeOtherNameservers(from, to, ownAddress string) error {
	own, err := netip.ParseAddr(ownAddress)
	if err != nil {
		return fmt.Errorf("the node's address: %w", err)
	}
	data, err := resolvconf.ReadBytes(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, withoutNameserver(data, own), 0o644)
}

// withoutNameserver comments its lines out, so that line numbers in the server's log stay true.
func withoutNameserver(data []byte, own netip.Addr) []byte {
	lines := strings.SplitAfter(string(data), "\n")
	for i, line := range lines {
		servers := resolvconf.Parse([]byte(line)).Servers
		if len(servers) > 0 && servers[0].Addr.Unmap() == own.Unmap() {
			log.Printf("leaving out nameserver %s (line %d): it is this resolver", servers[0].Addr, i+1)
			lines[i] = "# " + line
		}
	}
	return []byte(strings.Join(lines, ""))
}
