package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// anyOutsideName need not exist: in a cluster with no Internet access, the upstream answers NXDOMAIN.
const anyOutsideName = "example.com"

const keepStock = "If stock CoreDNS still runs, do not scale it down"

type question struct {
	name      string
	mustExist bool
	fix       string
}

// verify asks each replica at the address and ports that the Service has for it.
func (r release) verify(ctx context.Context, questions []question) error {
	ours, _, err := r.endpoints(ctx)
	if err != nil {
		return fmt.Errorf("cannot list the pods behind the Service, so none was checked: %w. Run kubectl loopguard doctor --probe instead. %s", err, keepStock)
	}
	if len(ours) == 0 {
		return fmt.Errorf("no ready pod of %s is behind the Service %s/%s: wait for the rollout, or else check the namespace "+
			"and the chart's service.name, service.selector and service.targetPorts. %s", r.deployment, r.namespace, r.service, keepStock)
	}
	for _, e := range ours {
		if err := askAll(ctx, e, questions); err != nil {
			return fmt.Errorf("%w. %s", err, keepStock)
		}
	}
	return nil
}

// questionsFor adds the kubelet's domain, which a pod's search path has, to the one that the chart was given.
func questionsFor(domain string, search, outside []string) (questions []question) {
	domains := []string{dns.CanonicalName(domain)}
	if i := slices.IndexFunc(search, func(name string) bool { return strings.HasPrefix(name, "svc.") }); i >= 0 {
		domains = append(domains, dns.CanonicalName(strings.TrimPrefix(search[i], "svc.")))
	}
	for _, domain := range slices.Compact(domains) {
		questions = append(questions, question{"kubernetes.default.svc." + domain, true, "check that clusterDomain and the Corefile name the kubelets' domain"})
	}
	const fix = "see that pod's log for what is wrong with its upstream"
	if len(outside) == 0 {
		return append(questions, question{dns.Fqdn(anyOutsideName), false, fix + ", or set the chart's test.outsideName (OUTSIDE_NAME) to a name that your upstream knows"})
	}
	return append(questions, question{dns.Fqdn(outside[0]), true, fix})
}

func askAll(ctx context.Context, e endpoint, questions []question) error {
	for _, q := range questions {
		rcode, err := ask(ctx, e, q)
		if err != nil { // one packet may be lost
			rcode, err = ask(ctx, e, q)
		}
		if err != nil {
			return fmt.Errorf("%s (%s, %s) does not resolve %s: %w: %s", e.pod, e.address, e.network, q.name, err, q.fix)
		}
		log.Printf("%s (%s, %s): %s is %s", e.pod, e.address, e.network, q.name, rcode)
	}
	return nil
}

// ask takes NOERROR as proof: on an IPv6 cluster a name exists, but has no A record.
func ask(ctx context.Context, e endpoint, q question) (rcode string, err error) {
	reply, _, err := (&dns.Client{Net: e.network}).ExchangeContext(ctx, new(dns.Msg).SetQuestion(q.name, dns.TypeA), e.address)
	if err != nil {
		return "", err
	}
	rcode = dns.RcodeToString[reply.Rcode]
	if reply.Rcode != dns.RcodeSuccess && (q.mustExist || reply.Rcode != dns.RcodeNameError) {
		return rcode, errors.New("it answers " + rcode)
	}
	return rcode, nil
}
