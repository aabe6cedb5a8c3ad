package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
	"github.com/loopguard/loopguard/plugin/internal/overload"
)

// overloadLasts is how long after the last query that was turned away an overload is called over.
const overloadLasts = 5 * time.Second

// Shortage is what one forward or one listener has turned away.
type Shortage struct {
	overload.Shortage
	site            Site
	place           advice.Place
	reason, id      string
	subject, wanted string // what has run out, and what it is taken by
	fields          []string
}

// OfSlots describes the refusals of one of the block's forwards.
func (b *Block) OfSlots(forward route.Forward, shortage overload.Shortage) Shortage {
	at, zone := forward.Directive.Position, forward.Zone
	if len(forward.Scopes) > 0 {
		zone = forward.Scopes[0]
	}
	return Shortage{
		Shortage: shortage, site: b.site, place: b.around.Place, reason: logline.OverloadSlots, id: zone + forward.ID, wanted: "waiting queries",
		subject: fmt.Sprintf("max_concurrent %d of the forward for zone %q (%s)", forward.Options.MaxConcurrent, zone, at),
		fields:  append(PositionFields(at), "zone", zone),
	}
}

// OfSocket describes the drops of a listener.
func OfSocket(server string, place advice.Place, shortage overload.Shortage) Shortage {
	return Shortage{
		Shortage: shortage, site: Site{Servers: []string{server}}, place: place, reason: logline.OverloadSocket, wanted: "queries",
		subject: "the UDP socket of " + server, fields: []string{"server", server},
	}
}

// NoFairShare is the line for a listener whose sockets cannot be filtered.
func NoFairShare(server string, err error) logline.Line {
	return logline.New(logline.Configuration, fmt.Sprintf("fair_share has no effect on %s, which serves as usual: %v. Turn it off to silence this.", server, err), "server", server)
}

func (s Shortage) fault(key string) fault[string] {
	clients, clientShares := tell(s.Clients)
	domains, domainShares := tell(s.Domains)
	text := s.subject + " is full, so queries are refused."
	switch {
	case s.Filtered:
		text = s.subject + " gets more than the server can read, so fair_share drops some of the heaviest clients' queries."
	case s.reason == logline.OverloadSocket:
		text = s.subject + " is full, so every client loses queries."
	}
	if clients != "" {
		text += fmt.Sprintf(" The clients with the most %s: %s.", s.wanted, clientShares)
	}
	if domains != "" {
		text += fmt.Sprintf(" The domains with the most %s: %s.", s.wanted, domainShares)
	}
	if s.Hopeless {
		text += " Its upstreams do not work, and queries that wait for them fill it: fix that first."
	} else {
		text += " " + advice.Overload(clients != "", domains != "", s.place)
	}
	fields := append([]string{"reason", s.reason}, s.fields...)
	return fault[string]{
		key, logline.New(logline.Overload, text, fields...).With("from", clients, "zones", domains),
		logline.New(logline.Overload, s.subject+" turns no more queries away.", fields...),
	}
}

// tell lists clients or domains for a field, and with their shares for people.
func tell[K comparable](heavy []overload.Heavy[K]) (field, shares string) {
	var keys, words []string
	for _, h := range heavy {
		key := strings.ReplaceAll(fmt.Sprint(h.Key), ",", `\044`) // as DNS escapes it
		keys, words = append(keys, key), append(words, fmt.Sprintf("%s (%.0f%%)", key, 100*h.Share))
	}
	slices.Sort(keys)
	return strings.Join(keys, ","), finding.List(words)
}

// Overloads logs and exports the overloads of a process. It is not safe for concurrent use.
type Overloads struct {
	gauges  atomic.Pointer[samples]
	lasting map[string]lastingOverload
	journal journal[string]
	flaps   flaps[string]
}

type lastingOverload struct {
	fault[string]
	seen, described time.Time
}

// AddOverloads starts exporting them.
func (c *Collector) AddOverloads() *Overloads {
	o := &Overloads{lasting: map[string]lastingOverload{}, journal: journal[string]{}, flaps: flaps[string]{}}
	o.Hide()
	c.add(o)
	return o
}

// Hide removes the series until the next Sync.
func (o *Overloads) Hide() { o.gauges.Store(new(samples)) }

func (o *Overloads) sample() samples { return *o.gauges.Load() }

// Sync takes what every forward and listener has turned away since the last call.
func (o *Overloads) Sync(now time.Time, out Output, shortages []Shortage) {
	maps.DeleteFunc(o.lasting, func(_ string, l lastingOverload) bool { return now.Sub(l.seen) >= overloadLasts })
	gauges := samples{}
	var faults []fault[string]
	for _, s := range shortages {
		key := fmt.Sprint(s.site, s.id)
		l, lasts := o.lasting[key]
		if s.Lost > 0 {
			// Shares near the threshold come and go, so a line that names someone stands for a minute.
			if l.line.Get("from")+l.line.Get("zones") == "" || now.Sub(l.described) >= changeEvery {
				l.fault, l.described = s.fault(key), now
			}
			l.seen, lasts = now, true
			o.lasting[key] = l
		}
		if lasts {
			faults = append(faults, l.fault)
		}
		for _, series := range s.site.series(overloaded, s.reason) {
			gauges[series] = max(gauges[series], oneIf(lasts))
		}
	}
	o.gauges.Store(&gauges)
	for _, f := range o.journal.sync(out, o.flaps.damp(faults, o.journal, now), now) {
		out.recovery(f.ended)
	}
}
