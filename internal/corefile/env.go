package corefile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// The variables. Each sets an option in the guarded blocks that do not set it themselves.
const (
	FallbackEnv         = "LOOPGUARD_FALLBACK"       // in blocks for the root zone only
	HostResolversEnv    = "LOOPGUARD_HOST_RESOLVERS" // likewise
	FallbackWhenDownEnv = "LOOPGUARD_FALLBACK_WHEN_DOWN"
	CoalesceEnv         = "LOOPGUARD_COALESCE"
	ResendEnv           = "LOOPGUARD_RESEND"
	ServeStaleEnv       = "LOOPGUARD_SERVE_STALE"
	FairShareEnv        = "LOOPGUARD_FAIR_SHARE"
	APIFallbackEnv      = "LOOPGUARD_API_FALLBACK"
	SnapshotEnv         = "LOOPGUARD_SNAPSHOT"
	EventsEnv           = "LOOPGUARD_EVENTS"
	SelfTestEnv         = "LOOPGUARD_SELF_TEST" // for the whole server, so it has no option
)

// Variables lists them all.
var Variables = []string{FallbackEnv, HostResolversEnv, FallbackWhenDownEnv, ServeStaleEnv, ResendEnv, FairShareEnv, CoalesceEnv, APIFallbackEnv, SnapshotEnv, EventsEnv, SelfTestEnv}

// switches has false as well as off, which YAML turns into it.
var switches = map[string]bool{"on": true, "true": true, "off": false, "false": false}

func (b *Block) adoptEnv(getenv func(string) string) error {
	g := b.Guard
	noCoalesce, coalesceErr := envSwitch(getenv, CoalesceEnv, "off")
	noResend, resendErr := envSwitch(getenv, ResendEnv, "off")
	whenDown, whenDownErr := envSwitch(getenv, FallbackWhenDownEnv, "true")
	events, eventsErr := envSwitch(getenv, EventsEnv, "true")
	hostResolvers, hostErr := envSwitch(getenv, HostResolversEnv, "true")
	fairShare, fairShareErr := envSwitch(getenv, FairShareEnv, "true")
	g.Coalesce, g.FallbackWhenDown, g.Events = g.Coalesce && !noCoalesce, g.FallbackWhenDown || whenDown, g.Events || events
	g.Resend, g.FairShare = g.Resend && !noResend, g.FairShare || fairShare
	if hostResolvers && g.HostResolvers == nil && b.isRoot() {
		g.HostResolvers = hostResolverFiles(Position{File: HostResolversEnv})
	}
	return cmp.Or(b.adoptEnvFallback(envList(getenv(FallbackEnv))), g.adoptEnvAPIFallback(envList(getenv(APIFallbackEnv))),
		g.adoptEnvServeStale(getenv(ServeStaleEnv)), g.adoptEnvSnapshot(getenv(SnapshotEnv)), g.adoptEnvSelfTest(getenv(SelfTestEnv)),
		coalesceErr, resendErr, whenDownErr, eventsErr, hostErr, fairShareErr)
}

// envSwitch reports whether a variable says what changed does, rather than the default.
func envSwitch(getenv func(string) string, name, changed string) (bool, error) {
	value := strings.ToLower(strings.TrimSpace(getenv(name)))
	on, known := switches[value]
	if !known && value != "" {
		return false, newError(Position{File: name}, fmt.Sprintf("bad value %q", getenv(name)), "set it to "+changed+", or leave it unset")
	}
	return known && on == switches[changed], nil
}

func envList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (b *Block) adoptEnvFallback(targets []string) error {
	if len(targets) == 0 || b.Guard.fallbackIndex("") >= 0 || !b.isRoot() {
		return nil
	}
	return b.Guard.addFallback("", targets, Position{File: FallbackEnv})
}

func (g *Guard) adoptEnvAPIFallback(addresses []string) error {
	if len(addresses) == 0 || g.APIFallback.Position != (Position{}) {
		return nil
	}
	return g.APIFallback.add(addresses, Position{File: APIFallbackEnv})
}

func (g *Guard) adoptEnvServeStale(value string) error {
	if value = strings.ToLower(strings.TrimSpace(value)); value == "" || g.ServeStale.Position != (Position{}) {
		return nil
	}
	return g.ServeStale.set(value, Position{File: ServeStaleEnv})
}

func (g *Guard) adoptEnvSnapshot(value string) error {
	if value = strings.TrimSpace(value); value == "" || g.Snapshot.Position != (Position{}) {
		return nil
	}
	return g.Snapshot.set([]string{value}, Position{File: SnapshotEnv})
}

func (g *Guard) adoptEnvSelfTest(value string) error {
	value = strings.ToLower(strings.TrimSpace(value))
	if on, known := switches[value]; value == "" || known && !on {
		return nil
	}
	port, err := strconv.ParseUint(value, 10, 16)
	if err != nil || port == 0 {
		return newError(Position{File: SelfTestEnv}, fmt.Sprintf("bad value %q", value), "set it to the port that clients use, such as 53, or to off")
	}
	g.SelfTestPort = uint16(port)
	return nil
}
