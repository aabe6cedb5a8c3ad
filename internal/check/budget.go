package check

import (
	"bytes"
	"net/netip"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

// With MaxInput, these bound the memory and the time of a whole run.
const (
	maxWords = 1_000_000
	maxSteps = 50_000_000

	// Other work counts as the comparisons that take about as long.
	stepsPerFile      = 1000
	stepsPerDirective = 200
	stepsPerKey       = 10 // of a map

	zonesPerCIDR = 128 // the most reverse zones that a network stands for
)

// cost is an amount of work. Text counts each time that it is imported, and a step is one comparison.
type cost struct{ bytes, words, steps int }

// budget is charged before any work that can grow faster than the input does.
type budget struct {
	spent    cost
	exceeded *corefile.Error
}

// spend reports whether the work for the line at may be done.
func (b *budget) spend(at corefile.Position, c cost) bool {
	if b.exceeded != nil {
		return false
	}
	b.spent = cost{b.spent.bytes + c.bytes, b.spent.words + c.words, b.spent.steps + c.steps}
	const importLess = "check a part of it at a time, or remove imports that repeat each other"
	var limit, fix string
	switch {
	case b.spent.bytes > MaxInput:
		limit, fix = "16 MiB of text, with each import counted every time", importLess
	case b.spent.words > maxWords:
		limit, fix = "1,000,000 words, with comments, and with each import and listener counted every time", importLess
	case b.spent.steps > maxSteps:
		limit, fix = "50,000,000 steps (thousands of zones or forwards in one block, or thousands of blocks in a chain)", "check a part of it at a time"
	default:
		return true
	}
	b.exceeded = &corefile.Error{Position: at, Message: "the check stops here, at its limit of " + limit, Fix: fix}
	return false
}

// skipped says where the work stopped, if it did.
func (b *budget) skipped() []finding.Finding {
	if b.exceeded == nil {
		return nil
	}
	return []finding.Finding{(*fault)(b.exceeded).warning(finding.CheckSkipped)}
}

// wordsIn returns at least as many words as the lexer would find, which takes far more memory.
func wordsIn(data []byte) int {
	words := bytes.Count(data, []byte(`"`)) / 2
	for range bytes.FieldsSeq(data) {
		words++
	}
	return words
}

// measure sets the block's size, and returns at most what it takes to compare its zones, forwards and fallbacks with each other.
func (b *Block) measure() cost {
	lines, guardWords, reverseZones := 1, 0, 0
	b.size = len(b.Directives)
	for _, d := range b.Directives {
		words := len(d.tokens)
		switch d.Name {
		case "forward", "loopguard":
			for _, token := range d.tokens {
				if _, err := netip.ParsePrefix(token.Text); err == nil {
					words, reverseZones = words+zonesPerCIDR, reverseZones+zonesPerCIDR
				}
			}
		case "bind":
		default:
			continue
		}
		if d.Name == "loopguard" {
			guardWords += words
		} else {
			lines, b.size = lines+1, b.size+words
		}
	}
	zones, guard := float64(max(1, len(b.Keys))), float64(guardWords) // the product can overflow an int
	steps := zones * (zones + float64(lines)*(float64(b.size)+guard*guard))
	return cost{words: reverseZones + len(b.Keys)*len(b.hosts), steps: int(min(steps, maxSteps+1))}
}
