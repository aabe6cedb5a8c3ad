//go:build cluster && linux

package cluster

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/finding"
)

var placeLine = regexp.MustCompile(`(?m)^# (?:On nodes? (.+)|Then, from here):$`)

// runFix runs each part of a fix on the machine that its comments name.
func (c *testCluster) runFix(t *testing.T, fix string) {
	t.Helper()
	places := placeLine.FindAllStringSubmatch(fix, -1)
	for i, script := range placeLine.Split(fix, -1) {
		if i == 0 || places[i-1][1] == "" {
			c.on(t, "cp", "env", "KUBE_EDITOR="+c.editor, "sh", "-ec", script)
			continue
		}
		for node := range strings.SplitSeq(places[i-1][1], ", ") {
			// These nodes have no sudo and no systemd.
			const standIns = `sudo() { "$@"; }; systemctl() { echo "systemctl $*"; }` + "\n"
			require.Contains(t, c.on(t, node, "sh", "-c", standIns+script), "systemctl restart kubelet")
			c.restartKubelet(t, node)
		}
	}
}

// relief is the quick relief of a fix, uncommented, with the address that it asks for.
func relief(t *testing.T, f finding.Entry, address string) finding.Entry {
	var commands []string
	for line := range strings.Lines(f.Fix) {
		if command, proposed := strings.CutPrefix(line, "#   "); proposed {
			commands = append(commands, strings.ReplaceAll(command, "ADDRESS", address))
		}
	}
	require.True(t, strings.HasPrefix(f.Fix, "# For quick relief") && len(commands) > 0, "relief comes first in %s", f.Fix)
	f.Fix = strings.Join(commands, "")
	return f
}

// paste runs a fix under a stream of queries, then settle, and fails if DNS has got worse for any node and kind of name.
// Where there were answers, they never stop for long. Where all were answered, all are at the end.
func (c *testCluster) paste(t *testing.T, f finding.Entry, settle func()) {
	t.Helper()
	const interval, window, longestGap = 100 * time.Millisecond, 12, 30
	type flow struct {
		node, want string
		name       func() string
		answered   []*bool
	}
	var flows []*flow
	for _, node := range nodes {
		if flows = append(flows, &flow{node: node, want: apiServiceIP, name: c.apiName}); !c.outsideLoops {
			flows = append(flows, &flow{node: node, want: outsideIP, name: uncachedName})
		}
	}
	var running sync.WaitGroup
	send := func() {
		for _, flow := range flows {
			answered := new(false)
			flow.answered = append(flow.answered, answered)
			running.Go(func() { *answered = c.resolves(flow.node, clusterDNS, flow.name(), flow.want) == nil })
		}
		time.Sleep(interval)
	}
	for range window {
		send()
	}
	func() {
		done, stopped := make(chan struct{}), make(chan struct{})
		defer func() { close(done); <-stopped }()
		go func() {
			defer close(stopped)
			for {
				select {
				case <-done:
					return
				default:
					send()
				}
			}
		}()
		c.runFix(t, f.Fix)
		settle()
	}()
	for range window {
		send()
	}
	running.Wait()

	for _, flow := range flows {
		var marks strings.Builder
		for _, answered := range flow.answered {
			marks.WriteString(map[bool]string{true: ".", false: "x"}[*answered])
		}
		all := marks.String()
		before, after := all[:window], all[len(all)-window:]
		if strings.Contains(before, ".") {
			assert.NotContains(t, all, strings.Repeat("x", longestGap), "%s: queries for %s from %s stopped", f.Code, flow.want, flow.node)
			assert.Contains(t, after, ".")
		}
		if !strings.Contains(before, "x") {
			assert.NotContains(t, after, "x", "%s: queries for %s from %s are now lost: %s", f.Code, flow.want, flow.node, all)
		}
	}
}

// fixes pastes a fix, and waits until DNS works and doctor has no such finding.
func (c *testCluster) fixes(t *testing.T, f finding.Entry, args ...string) {
	t.Helper()
	c.paste(t, f, func() {
		c.doctorUntil(t, func(t *assert.CollectT, d diagnosis) {
			d.lacks(t, f.Code, "")
			pods := c.pods(t, dnsPods)
			assert.False(t, slices.ContainsFunc(pods, isUnready), "a replica is unready or ending")
		}, args...)
		c.awaitDNS(t)
	})
}
