package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

func init() {
	register(analyzer{
		name: "forwarding loops", replica: exam.loops,
		uses: []*input{logInput, previousLogInput, metricsInput, corefileInput, kubeletsInput},
	})
}

// reminderWindow is how old loopguard's last word on a lasting fault can be.
const reminderWindow = 6 * time.Minute

var fatalLoopLine = regexp.MustCompile(`^\[FATAL\] plugin/loop: (?:Loop \((\S+) -> \S*\) detected for zone "([^"]*)"|Forwarding loop detected in "([^"]*)"|Seen "HINFO)`)

// loop is an upstream that leads back to a replica.
type loop struct {
	upstream   netip.AddrPort // invalid if it is not known
	source     netip.Addr     // where the query came back from, if that is known instead
	zone       string
	qtype      string
	origin     string // the file and line that name the upstream, if known
	isFallback bool
	cause      advice.LoopCause // as loopguard has logged it
	serving    string           // one of logline's Serving values, or empty if it is not known
	fails      bool             // clients get SERVFAIL
	standIn    netip.AddrPort
	evidence   []string
	logged     survey.Line
}

func (l loop) sameAs(other loop) bool {
	return l.upstream == other.upstream && l.zone == other.zone && l.qtype == other.qtype
}

func (e exam) loops(r *survey.Replica) []fault {
	if l, exited := e.exitOverLoop(r); exited {
		return []fault{e.loopFault(r, l, finding.Error, "Forwarding loop", fmt.Sprintf("queries for zone %q come back to the replica, so the loop plugin makes CoreDNS exit.", l.zone))}
	}
	// In someone else's build, or in a block without a guard, loopguard's silence proves nothing.
	if faults := append(e.guardedLoops(r), e.suspectedByGuard(r)...); len(faults) > 0 || guardsEveryForward(r) {
		return faults
	}
	if own := e.ownAddressLoop(r); own != nil {
		return own
	}
	return append(e.storm(r), e.earlierFatalLoop(r)...)
}

func guardsEveryForward(r *survey.Replica) bool {
	for _, block := range r.Config().Blocks {
		if block.Guard == nil && len(block.Forwards) > 0 {
			return false
		}
	}
	return hasLoopguard(r)
}

// loggedLoops replays loopguard's lines, and returns the loops that have not ended.
func loggedLoops(log survey.Log) []loop {
	var loops []loop
	for _, line := range guardLines(log, logline.ForwardingLoop) {
		l := loop{
			isFallback: line.Get("role") == "fallback", origin: line.Get("file"), zone: line.Get("zone"), qtype: line.Get("type"),
			cause: advice.LoopCause(line.Get("cause")), serving: line.Get("serving"), fails: line.Get("clients") == "failing", logged: line.quote(),
		}
		if number := line.Get("line"); number != "" {
			l.origin += " line " + number
		}
		l.upstream, _ = netip.ParseAddrPort(line.Get("to"))
		first, _, _ := strings.Cut(line.Get("using"), ",")
		l.standIn, _ = netip.ParseAddrPort(first)
		if loops = slices.DeleteFunc(loops, l.sameAs); line.Get("state") != logline.Ended {
			loops = append(loops, l)
		}
	}
	return loops
}

// provenLoops takes the present state from the metrics, and the details from the log.
func provenLoops(r *survey.Replica) []loop {
	if !r.Running() {
		return nil
	}
	logged, metrics := loggedLoops(r.Log.Value), r.Metrics.Value
	if len(metrics[metricPrefix+"build_info"]) == 0 {
		return logged
	}
	var loops []loop
	for _, sample := range metrics.Raised(metricPrefix + "upstream_looping") {
		l := loop{zone: sample.Labels["zone"], qtype: sample.Labels["type"]}
		l.upstream, _ = netip.ParseAddrPort(sample.Labels["to"])
		if slices.ContainsFunc(loops, l.sameAs) {
			continue
		}
		if i := slices.IndexFunc(logged, l.sameAs); i >= 0 {
			l = logged[i]
		}
		holds := func(name string) bool {
			return slices.ContainsFunc(metrics.Raised(metricPrefix+name), func(s survey.Sample) bool {
				return s.Labels["zone"] == l.zone && s.Labels["server"] == sample.Labels["server"] && s.Labels["view"] == sample.Labels["view"]
			})
		}
		switch {
		case holds("fallback_active"):
			l.serving, l.fails = logline.ServingFallback, l.qtype == "" && !holds("usable_upstreams")
		case l.qtype != "": // usable_upstreams is about the other types
			l.fails = l.fails || l.serving == ""
		case l.serving != logline.ServingUnused:
			l.fails = !holds("usable_upstreams")
		}
		l.evidence = []string{fmt.Sprintf("%supstream_looping{zone=%q,to=%q} is 1", metricPrefix, l.zone, sample.Labels["to"])}
		loops = append(loops, l)
	}
	return loops
}

// guardedLoops gives one finding for each upstream, however many zones loop through it.
func (e exam) guardedLoops(r *survey.Replica) []fault {
	loops := slices.DeleteFunc(provenLoops(r), func(l loop) bool { return l.evidence == nil && e.age(l.logged.Time) > reminderWindow })
	var faults []fault
	for len(loops) > 0 {
		worst, extents := loops[0], []string{}
		for _, l := range loops {
			if l.upstream != worst.upstream {
				continue
			}
			extents = append(extents, strings.TrimSpace(strconv.Quote(l.zone)+" "+l.qtype))
			if l.fails && !worst.fails {
				worst = l
			}
		}
		loops = slices.DeleteFunc(loops, func(l loop) bool { return l.upstream == worst.upstream })
		faults = append(faults, e.guardedLoop(r, worst, extents))
	}
	return faults
}

func (e exam) guardedLoop(r *survey.Replica, l loop, extents []string) fault {
	role, severity, outcome := logline.Role(l.isFallback), finding.Warning, "Clients still get answers."
	switch {
	case l.fails:
		severity, outcome = finding.Error, "Nothing else can serve those names, so loopguard answers SERVFAIL."
	case l.serving == logline.ServingFallback:
		outcome = "loopguard answers from the fallback."
	case l.serving == logline.ServingLooping:
		outcome = "There is nothing else, so it stays in use. It answers most queries, and those that it sends back get SERVFAIL."
	case l.serving != "":
		outcome = "loopguard has left it out, and no query fails."
	}
	if l.logged.Text != "" {
		l.evidence = append(l.evidence, e.quoteLog(l.logged))
	}
	if l.serving == logline.ServingFallback && fromNode(r, l) {
		outcome += " " + advice.OtherPods
	}
	return e.loopFault(r, l, severity, "Forwarding loop", fmt.Sprintf("the %s %s leads back to the replica for zone %s. %s", role, l.upstream, finding.List(extents), outcome))
}

// suspectedByGuard is for pods of the first release. Later ones do not log a loop without proof.
func (e exam) suspectedByGuard(r *survey.Replica) []fault {
	line, groups := r.Log.Value.Since(e.Now.Add(-reminderWindow)).Last(suspectedLine)
	if groups == nil || groups[1] == "" || !r.Running() {
		return nil
	}
	return []fault{func(g group) finding.Finding {
		return finding.Finding{
			Code: finding.ForwardLoop, Severity: finding.Warning, Evidence: []string{e.quoteLog(line)},
			Message: fmt.Sprintf("Suspected forwarding loop on %s for zone %q: queries seem to come back, but loopguard's probes do not, so nothing is diverted.", g.where(), groups[1]),
			Fix: append([]string{finding.Note("Check whether the upstream in the log line forwards to cluster DNS, and whether a template, acl or rewrite stops the probes.")},
				e.editCorefile(r, "")...),
		}
	}}
}

func (e exam) parseFatalLoop(r *survey.Replica, log survey.Log) (loop, bool) {
	line, groups := log.Last(fatalLoopLine)
	if groups == nil {
		return loop{}, false
	}
	l := loop{zone: cmp.Or(groups[2], groups[3], "."), logged: line, evidence: []string{e.quoteLog(line)}}
	if source, err := netip.ParseAddrPort(groups[1]); err == nil {
		l.source = source.Addr().Unmap()
	}
	l.upstream = e.likeliestUpstream(r, l.zone)
	return l, true
}

// exitOverLoop returns the loop over which stock loop keeps a pod down.
func (e exam) exitOverLoop(r *survey.Replica) (loop, bool) {
	l, found := e.parseFatalLoop(r, r.Log.Value)
	if !found && !r.Ready() && !hasLoopguard(r) && e.justStarted(r) { // it has not got as far as its next exit
		l, found = e.parseFatalLoop(r, r.Previous.Value)
	}
	if r.Status.RestartCount > 0 {
		l.evidence = append(l.evidence, finding.Count(int(r.Status.RestartCount), "restart"))
	}
	return l, found
}

// earlierFatalLoop covers a restart that got past loop by luck: it probes only once, through one upstream.
func (e exam) earlierFatalLoop(r *survey.Replica) []fault {
	l, found := e.parseFatalLoop(r, r.Previous.Value)
	if !found || changedSince(r, l.logged.Time) {
		return nil
	}
	return []fault{e.loopFault(r, l, finding.Warning, "Earlier forwarding loop", fmt.Sprintf("the previous container exited over one for zone %q. "+
		"This one has the same Corefile and resolv.conf, so the loop may still be there.", l.zone))}
}
