package plugin

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/coredns/coredns/plugin/kubernetes"

	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/selftest"
)

// Ready keeps a replica out of the Service while it answers from saved data, with which the kubernetes plugin calls itself ready,
// and until its self-test has passed. The ready plugin asks one handler of each name, of whichever block, so all give the same answer.
func (b *block) Ready() bool {
	misleads := b.readiness != nil && b.readiness.api.cache != nil && b.readiness.api.cache.MayMislead()
	return !misleads && b.selfTest.passes(b.parsed.Guard.SelfTestPort)
}

// decidesReadiness returns the block whose kubernetes plugin the ready plugin asks, which is the last to have both. It is nil if that is not guarded.
func (inst *instance) decidesReadiness() *block {
	for index, source := range slices.Backward(inst.load.Blocks) {
		if source.Tokens["ready"] != nil && source.Tokens["kubernetes"] != nil {
			return inst.blocks[index]
		}
	}
	return nil
}

// passedSelfTest is the process's, so that no reload can make a ready server unready.
var passedSelfTest atomic.Bool

// selfTest keeps a server unready until it has answered a cluster name as a client would ask it.
type selfTest struct {
	load      *host.Load
	listening atomic.Bool
	logged    string // the ready plugin asks under a lock
}

// passes runs the test if it is on, and has not passed yet.
func (s *selfTest) passes(port uint16) bool {
	if port == 0 || passedSelfTest.Load() {
		return true
	} else if !s.listening.Load() {
		return false
	}
	var zones []string
	for index := range s.load.Blocks {
		if k, ok := s.load.Block(index).Config().Handler("kubernetes").(*kubernetes.Kubernetes); ok {
			if !k.Ready() {
				return false // which has a line of its own
			}
			zones = append(zones, k.Zones...)
		}
	}
	var servers []netip.AddrPort
	for _, own := range slices.DeleteFunc(ownAddresses(), func(a netip.Addr) bool { return !a.IsGlobalUnicast() }) {
		servers = append(servers, netip.AddrPortFrom(own, port))
	}
	err := selftest.Run(servers, zones)
	if err == nil {
		passedSelfTest.Store(true)
	} else if line := report.SelfTestFailed(err).String(); line != s.logged {
		s.logged = line
		log.Error(line)
	}
	return err == nil
}
