package health

import "time"

// maxLevel makes a check take 256 signs at most.
const maxLevel = 9

// pace rations checks. After the first two, each takes twice as many signs as the one before. So the
// scattered failures of a lame zone or a lossy link soon start few, while an outage supplies enough at once.
type pace struct {
	level, signs int
	last         time.Time
}

// due counts a sign, and reports whether a check is to start. One does after easeEvery at the latest, which also halves the signs for the next.
func (p *pace) due(now time.Time, easeEvery time.Duration) bool {
	eased := int(now.Sub(p.last) / easeEvery)
	if p.signs++; eased == 0 && p.signs < 1<<p.level/2 {
		return false
	}
	*p = pace{level: min(max(0, p.level-eased)+1, maxLevel), last: now}
	return true
}

func (p *pace) ease() { p.level = max(0, p.level-1) }
