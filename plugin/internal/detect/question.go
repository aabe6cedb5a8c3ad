package detect

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/probe"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// Question is a query of a check, for one upstream. What comes of it belongs in Responded.
type Question struct {
	verdict.Key
	Query

	original          Query // or madeUp
	sent              time.Time
	telling, cameBack bool
}

// madeUp stands for a name that is made up as it is asked.
var madeUp Query

// repertoire returns the questions that the upstream may be asked, the telling one last. Each is the only one
// that some healthy upstream answers: one that knows only inside names, one with a lame zone, one that filters.
func (h *health) repertoire() []Query {
	questions := []Query{madeUp}
	if h.answered.Msg != nil {
		questions = []Query{h.answered, madeUp}
	}
	if h.wanted.Msg != nil && (h.check.byClient || h.outage != nil) {
		questions = append(questions, h.wanted)
	}
	return questions
}

func (d *Detector) ask(now time.Time, h *health, originals []Query, telling Query) {
	for _, original := range originals {
		q := &Question{Key: h.key, Query: original, original: original, sent: now, telling: original == telling}
		if original == madeUp {
			// An upstream may be reachable over just one transport.
			q.Query = Query{new(dns.Msg).SetQuestion(d.madeUpName(h), verdict.RoutineType), h.wanted.TCP && h.check.rounds%2 == 0}
		}
		q.Msg = q.Msg.Copy()
		q.Msg.Question[0].Name = probe.Stamp(q.Msg.Question[0].Name)
		d.questions, d.actions.Ask = append(d.questions, q), append(d.actions.Ask, q)
	}
}

// madeUpName returns a name that no cache can answer.
func (d *Detector) madeUpName(h *health) string {
	zone := h.zones[d.random.Uint64()%uint64(len(h.zones))]
	if zone == "." {
		zone = verdict.Witnesses[h.check.rounds%len(verdict.Witnesses)]
	}
	return fmt.Sprintf("lg%016x.%s", d.random.Uint64(), zone)
}

// Returned is a query with a stamped name, at the front of the block.
func (d *Detector) Returned(returned dns.Question) {
	for _, q := range d.questions {
		if asked := q.Msg.Question[0]; asked.Qtype == returned.Qtype && strings.EqualFold(asked.Name, returned.Name) {
			q.cameBack = true
		}
	}
}

// Responded is the end of the exchange for a question from Actions.Ask.
func (d *Detector) Responded(now time.Time, q *Question, failure probe.Failure) {
	d.questions = slices.DeleteFunc(d.questions, func(other *Question) bool { return other == q })
	h, took := findHealth(d.healths, q.Key), now.Sub(q.sent)
	if h == nil || h.check == nil {
		return
	}
	if took > d.forwardOf(q.Key).Directive.ReadTimeout() { // too late for a client
		failure = probe.Failure{Reason: advice.DownTimeout}
	}
	switch c := h.check; {
	case failure.Reason == "" && q.cameBack: // it may be our own answer
	case failure.Reason == "":
		h.latency = took
		d.heard(now, h, q.original)
	case q.telling && !q.sent.Before(c.failureSent):
		if c.failure, c.failureSent, c.failureTook = failure, q.sent, took; h.outage != nil {
			h.describeOutage()
		}
	}
	d.syncOutages(now)
}
