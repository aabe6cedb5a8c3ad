package doctor

import (
	"regexp"
	"strings"

	"github.com/loopguard/loopguard/internal/logline"
)

// The first release logged only sentences. Its pods may still run, so these patterns must not change.
var (
	loopLine       = regexp.MustCompile(`^(forwarding loop|loop gone): (upstream|fallback) (?:\w+://)?(\S+) \((.*?)(?: line (\d+))?\) .*?for zone "([^"]*)"(?: type (\w+))?\. (.*)`)
	usingLine      = regexp.MustCompile(`Using (upstream|fallback) (\S+?)[.,](?: |$)`)
	noUpstreamLine = regexp.MustCompile(`^(?:no upstream for zone "([^"]*)": (.*)|zone "([^"]*)" has an upstream again)`)
	apiStateLine   = regexp.MustCompile(`^Kubernetes API \S+ is (syncing|synced|stale)\b`)
	apiReasonPart  = regexp.MustCompile(`: ([a-z_]+) \(`)
	apiDeniedPart  = regexp.MustCompile(`no permission to (list and watch|list|watch) ([a-z]+) in API group "([a-z0-9.-]*)"`)
	suspectedLine  = regexp.MustCompile(`^\[\w+\] plugin/loopguard: (?:forwarding loop suspected for zone "([^"]*)"|no unproved loop is suspected)`)
	serverName     = regexp.MustCompile(`%[^\]:]*`)
)

// parseFirstRelease gives such a sentence the code and fields that it would have now. The code is empty for any other text.
func parseFirstRelease(text string) logline.Line {
	if m := loopLine.FindStringSubmatch(text); m != nil {
		line := logline.New(logline.ForwardingLoop, text, "role", m[2], "to", serverName.ReplaceAllString(m[3], ""), "file", m[4], "line", m[5], "zone", m[6], "type", m[7])
		if m[1] == "loop gone" {
			return line.With("state", logline.Ended)
		}
		return line.With(servingFields(m[8])...)
	}
	if m := noUpstreamLine.FindStringSubmatch(text); m != nil {
		if m[3] != "" {
			return logline.New(logline.NoUpstream, text, "zone", m[3], "state", logline.Ended)
		}
		return logline.New(logline.NoUpstream, text, "zone", m[1]).With(servingFields(m[2])...)
	}
	if m := apiStateLine.FindStringSubmatch(text); m != nil {
		var reasons, denied []string
		for _, part := range apiReasonPart.FindAllStringSubmatch(text, -1) {
			reasons = append(reasons, part[1])
		}
		for _, part := range apiDeniedPart.FindAllStringSubmatch(text, -1) {
			denied = append(denied, part[1]+":"+part[2]+"."+part[3])
		}
		return logline.New(logline.APISync, text, "state", m[1], "reasons", strings.Join(reasons, ","), "denied", strings.Join(denied, ","))
	}
	return logline.Line{}
}

func servingFields(text string) []string {
	if m := usingLine.FindStringSubmatch(text); m != nil {
		return []string{"serving", m[1], "using", m[2]}
	}
	if strings.Contains(text, "No query is affected") {
		return []string{"serving", logline.ServingUnused}
	}
	return []string{"serving", logline.ServingNone, "clients", "failing"}
}
