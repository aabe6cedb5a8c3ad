package harness

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// ClientTimeout is a stub resolver's patience. It is also forward's, so a query that waits for forward's retry fails.
const ClientTimeout = 2 * time.Second

var serial atomic.Int64

// Unique returns a name under zone that no cache has seen.
func Unique(zone string) string { return dns.Fqdn(fmt.Sprintf("host%d.%s", serial.Add(1), zone)) }

// Query returns a query without EDNS.
func Query(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

// Exchange sends one query over UDP, once. It returns nil if there is no answer.
func Exchange(addr string, query *dns.Msg, timeout time.Duration) *dns.Msg {
	response, _, err := (&dns.Client{Timeout: timeout}).Exchange(query, addr)
	if err != nil {
		return nil
	}
	return response
}

// Identify says who gave a response.
func Identify(response *dns.Msg) Who {
	if response == nil {
		return Timeout
	}
	for _, record := range append(response.Answer, response.Ns...) {
		switch record := record.(type) {
		case *dns.A:
			if ip := record.A.To4(); ip[0] == 192 && ip[3] >= 1 && int(ip[3]) <= len(Sources) {
				return Sources[ip[3]-1]
			}
			return Who(record.A.String())
		case *dns.SOA:
			if response.Rcode == dns.RcodeSuccess {
				return Who(strings.TrimSuffix(record.Ns, "."))
			}
		}
	}
	return Who(dns.RcodeToString[response.Rcode])
}

// Ask asks addr for the address of a new name under zone.
func Ask(addr, zone string) Who { return AskType(addr, zone, dns.TypeA) }

// AskType is Ask for any type.
func AskType(addr, zone string, qtype uint16) Who {
	return Identify(Exchange(addr, Query(Unique(zone), qtype), ClientTimeout))
}

// Tally calls ask count times, one every gap, without waiting for answers, and counts the results.
func Tally(count int, gap time.Duration, ask func() Who) map[Who]int {
	var mu sync.Mutex
	var all sync.WaitGroup
	results, start := map[Who]int{}, time.Now()
	for i := range count {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		all.Go(func() {
			who := ask()
			mu.Lock()
			defer mu.Unlock()
			results[who]++
		})
	}
	all.Wait()
	return results
}

// AskMany is Tally for new names under zone, 100 a second.
func AskMany(addr, zone string, count int) map[Who]int {
	return Tally(count, 10*time.Millisecond, func() Who { return Ask(addr, zone) })
}

// AskFor is Tally for new names under zone, 20 a second. Each has twice ClientTimeout, so that
// a loaded machine does not fail a query that waits out a dead upstream.
func AskFor(duration time.Duration, addr, network, zone string) map[Who]int {
	const gap = 50 * time.Millisecond
	return Tally(int(duration/gap), gap, func() Who {
		response, _, _ := (&dns.Client{Net: network, Timeout: 2 * ClientTimeout}).Exchange(Query(Unique(zone), dns.TypeA), addr)
		return Identify(response)
	})
}

// Stream calls ask every gap until the function that it returns is called, which gives the results.
func Stream(gap time.Duration, ask func() Who) func() map[Who]int {
	var stopping atomic.Bool
	total := make(chan map[Who]int)
	go func() {
		sum := map[Who]int{}
		for deadline := time.Now().Add(15 * time.Minute); !stopping.Load() && time.Now().Before(deadline); {
			for who, count := range Tally(20, gap, ask) {
				sum[who] += count
			}
		}
		total <- sum
	}()
	return func() map[Who]int {
		stopping.Store(true)
		return <-total
	}
}
