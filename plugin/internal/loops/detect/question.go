package detect

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Question is a query of a check, for one upstream. What comes of it belongs in Responded.
type Question struct {
	verdict.Key
	Query

	topic             topic
	sent              time.Time
	telling, cameBack bool
}

// topic is a client's query to repeat, or else a name to make up: under that query's, or under the upstream's zone.
type topic struct {
	Query
	madeUp bool
}

var underZone = topic{madeUp: true}

// topics returns what a working upstream would answer at least one of, the likeliest first: it may have
// a lame zone, or know only inside names. telling is the one whose failure is most like a client's.
func (h *health) topics() (topics []topic, telling topic) {
	switch {
	case h.answered.Msg == nil:
		topics = []topic{underZone}
	case h.mayCache:
		topics = []topic{underZone, {h.answered, true}, {h.answered, false}}
	default:
		topics = []topic{{h.answered, false}, underZone}
	}
	if h.wanted.Msg != nil && (h.check.byClient || h.outage != nil) {
		return topics, topic{h.wanted, false}
	}
	return topics, underZone
}

// with adds a topic, unless it is there.
func with(topics []topic, one topic) []topic {
	if slices.Contains(topics, one) {
		return topics
	}
	return append(topics, one)
}

func (d *Detector) ask(now time.Time, h *health, topics []topic, telling topic) {
	for _, t := range topics {
		q := &Question{Key: h.key, Query: t.Query, topic: t, sent: now, telling: t == telling}
		if t == underZone { // an upstream may be reachable over just one transport
			q.Query = Query{new(dns.Msg).SetQuestion(d.someZone(h), verdict.RoutineType), h.wanted.TCP && h.check.rounds%2 == 0}
		}
		q.Msg = q.Msg.Copy()
		if name := &q.Msg.Question[0].Name; t.madeUp {
			*name = probe.MadeUp(d.random.Uint64(), *name)
		} else {
			*name = probe.Stamp(*name)
		}
		d.questions, d.actions.Ask = append(d.questions, q), append(d.actions.Ask, q)
	}
}

func (d *Detector) someZone(h *health) string {
	if zone := h.zones[d.random.Uint64()%uint64(len(h.zones))]; zone != "." {
		return zone
	}
	return verdict.Witnesses[h.check.rounds%len(verdict.Witnesses)]
}

// Returned reports whether a query at the front of the block is a Question that has come back. It is then to be refused.
func (d *Detector) Returned(query dns.Question) (returned bool) {
	for _, q := range d.questions {
		if name := q.Msg.Question[0].Name; name == query.Name || q.topic.madeUp && strings.EqualFold(name, query.Name) {
			q.cameBack, returned = true, true
		}
	}
	return returned
}

// Responded is the end of the exchange for a question from Actions.Ask.
func (d *Detector) Responded(now time.Time, q *Question, failure probe.Failure) {
	d.questions = slices.DeleteFunc(d.questions, func(other *Question) bool { return other == q })
	h, took := findHealth(d.healths, q.Key), now.Sub(q.sent)
	if h == nil || h.check == nil {
		return
	}
	looped := q.cameBack && failure.Reason != ""
	if looped {
		h.mayCache, h.check.lastDecisive, h.check.lastRemembered = true, now, time.Time{}
	}
	// A client would have had neither our own refusal nor a late response.
	if looped || took > d.forwardOf(q.Key).Directive.ReadTimeout() {
		failure = probe.Failure{Reason: advice.DownTimeout}
	}
	switch c := h.check; {
	case failure.Reason != "":
		if q.telling && !q.sent.Before(c.failureSent) {
			c.failure, c.failureSent, c.failureTook = failure, q.sent, took
		}
		if h.outage != nil {
			h.describeOutage(now)
		}
	case q.topic.madeUp:
		h.latency, h.mayCache, c.lastDecisive, c.lastRemembered = took, true, now, time.Time{}
		d.heard(now, h, Query{})
	case !h.mayCache:
		h.latency = took
		d.heard(now, h, q.topic.Query)
	case now.Sub(c.lastDecisive) > steadyGap: // a resolver whose uplink is dead still has its cache
		c.lastRemembered, h.answered = now, cmp.Or(h.answered, q.topic.Query)
	}
	d.syncOutages(now)
}
