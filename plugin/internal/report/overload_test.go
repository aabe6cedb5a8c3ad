package report

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/overload"
)

type overloadLog struct {
	*Overloads
	now   time.Time
	lines []logline.Line
}

func (l *overloadLog) Info(v ...any) { l.Warning(v...) }

func (l *overloadLog) Warning(v ...any) {
	line, _ := logline.Parse(fmt.Sprint(v...))
	l.lines = append(l.lines, line)
}

// pass lets some seconds go by, and returns the gauge and the new lines' clients.
func (l *overloadLog) pass(seconds int, each func(second int) overload.Shortage) (gauge float64, said []string) {
	l.lines = nil
	for second := range seconds {
		l.now = l.now.Add(time.Second)
		l.Sync(l.now, Output{Log: l}, []Shortage{OfSocket("dns://:53", advice.InKubernetes, each(second))})
	}
	for _, line := range l.lines {
		said = append(said, line.Get("from")+line.Get("state"))
	}
	return l.sample()[Site{Servers: []string{"dns://:53"}}.series(overloaded, "socket")[0]], said
}

func floodFrom(clients ...string) func(int) overload.Shortage {
	return func(second int) overload.Shortage {
		s := overload.Shortage{Lost: 1 + second}
		if len(clients) > 0 {
			s.Clients = []overload.Heavy[netip.Addr]{{Key: netip.MustParseAddr(clients[second%len(clients)]), Share: 1 / float64(1+second)}}
		}
		return s
	}
}

func TestOverloadIsToldInFewLines(t *testing.T) {
	l := &overloadLog{Overloads: NewCollector().AddOverloads()}
	calm := func(int) overload.Shortage { return overload.Shortage{} }
	for i, step := range []struct {
		seconds int
		each    func(int) overload.Shortage
		gauge   float64
		said    []string
	}{
		{10, calm, 0, nil},
		{2, floodFrom(), 1, []string{""}},
		{200, floodFrom("10.0.0.1"), 1, []string{"10.0.0.1"}},
		{4, calm, 1, nil},
		{60, floodFrom("10.0.0.2"), 1, []string{"10.0.0.2"}},
		{5, calm, 0, []string{"ended"}},
		{50, floodFrom("10.0.0.1", "10.0.0.2"), 1, []string{"10.0.0.1"}},
	} {
		gauge, said := l.pass(step.seconds, step.each)
		require.Equal(t, []any{step.gauge, step.said}, []any{gauge, said}, "step %d", i)
	}
	_, said := l.pass(3600, func(second int) overload.Shortage { return overload.Shortage{Lost: max(0, second%10-8)} })
	require.Less(t, len(said), 2*65, "a burst every 10 s")
}

func TestDomainsStayText(t *testing.T) {
	l := &overloadLog{Overloads: NewCollector().AddOverloads()}
	l.pass(1, func(int) overload.Shortage {
		return overload.Shortage{Lost: 1, Domains: []overload.Heavy[string]{{Key: `a,b\ from=10.`, Share: 0.5}, {Key: `%s\"\ code=x.`, Share: 0.4}}}
	})
	require.Equal(t, logline.Overload, l.lines[0].Code)
	require.Equal(t, []string{"reason", "socket", "server", "dns://:53", "zones", `%s\"\ code=x.,a\044b\ from=10.`}, l.lines[0].Fields)
}
