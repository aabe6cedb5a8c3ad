// Package selftest asks a server for a name that every cluster has, and that needs no upstream.
package selftest

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/miekg/dns"
)

// timeout lets several queries fit into one readiness probe.
const timeout = time.Second

// Run succeeds if one of the servers answers for one of the kubernetes plugin's zones. An error ends with the fix.
func Run(servers []netip.AddrPort, zones []string) (first error) {
	for _, zone := range zones {
		if dnsutil.IsReverse("0."+zone) > 0 {
			continue
		}
		for _, server := range servers {
			err := ask(server, zone)
			if err == nil {
				return nil
			}
			first = cmp.Or(first, err)
		}
	}
	if len(servers) == 0 {
		return errors.New("it has no address but loopback: check the pod's network")
	}
	return cmp.Or(first, errors.New("no block has a kubernetes line with a cluster domain: add one"))
}

func ask(server netip.AddrPort, zone string) error {
	name := dnsutil.Join("kubernetes.default.svc", zone)
	response, _, err := (&dns.Client{Timeout: timeout}).Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), server.String())
	// The zone's SOA comes in place of an address on an IPv6 cluster, or where the option namespaces hides that Service.
	isSOA := func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSOA && rr.Header().Name == zone }
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens on %s: give the block with kubernetes that port, and no bind to another address", server)
	case err != nil:
		return fmt.Errorf("%s does not respond for %s: look for a plugin that drops queries, such as acl", server, name)
	case len(response.Answer) > 0, response.Rcode != dns.RcodeServerFailure && slices.ContainsFunc(response.Ns, isSOA):
		return nil
	}
	return fmt.Errorf("%s gives %s and no record for %s: something takes that query before kubernetes, such as hosts or template without fallthrough, acl, rewrite or another block",
		server, dns.RcodeToString[response.Rcode], name)
}
