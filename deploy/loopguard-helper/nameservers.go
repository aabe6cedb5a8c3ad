package main

import (
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/resolvconf"
)

// writeOtherNameservers keeps the node resolver from forwarding to itself. loopguard would
// survive that, but would rightly report a loop on every node for as long as it runs.
func writeOtherNameservers(from, to, ownAddresses string) error {
	var own []netip.Addr
	for text := range strings.SplitSeq(ownAddresses, ",") {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return fmt.Errorf("the node's addresses must be IP addresses, separated by commas: %w", err)
		}
		own = append(own, addr.Unmap())
	}
	data, err := resolvconf.ReadBytes(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, withoutNameservers(data, own), 0o644)
}

// withoutNameservers comments lines out, so that line numbers in the server's log stay true.
func withoutNameservers(data []byte, own []netip.Addr) []byte {
	lines := strings.SplitAfter(string(data), "\n")
	for i, line := range lines {
		servers := resolvconf.Parse([]byte(line)).Servers
		if len(servers) > 0 && slices.Contains(own, servers[0].Addr.Unmap()) {
			log.Printf("leaving out nameserver %s (line %d): it is this resolver", servers[0].Addr, i+1)
			lines[i] = "# " + line
		}
	}
	return []byte(strings.Join(lines, ""))
}
