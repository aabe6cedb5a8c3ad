package health

import "time"

// Loss is reported from this much of it, so that a single blip is not. It ends under half the share.
const (
	lossyShare   = 0.02
	lossyQueries = 8
	lossySeconds = 4
)

// Loss is the verdict that an upstream loses queries. It is zero if it does not.
type Loss struct {
	Share        float64
	OnlyWhenBusy bool
}

type tally struct{ sent, lost int32 }

func (t *tally) add(other tally) { t.sent, t.lost = t.sent+other.sent, t.lost+other.lost }

func (t tally) share() float64 { return float64(t.lost) / float64(max(t.sent, 1)) }

// Losses counts an upstream's queries for each second of the last minute. A query is lost if it has had no
// response, and its resend or retry there was answered promptly.
// A slow name is answered twice or late, and a lame one never.
type Losses struct {
	seconds [60]tally // by when they were sent
	newest  int64
	loss    Loss
}

// Loss returns the verdict.
func (l *Losses) Loss() Loss { return l.loss }

// Lossy reports whether there is one.
func (l *Losses) Lossy() bool { return l.loss.Share > 0 }

func (l *Losses) count(now time.Time, t Try) {
	if l.pass(now); !t.Resend && t.RetryOf.IsZero() {
		l.add(t.Sent, tally{sent: 1})
	}
	if t.Rescued && t.Msg == nil {
		l.add(t.Sent, tally{lost: 1})
	} else if t.MadeGood && !t.Resend {
		l.add(t.RetryOf, tally{lost: 1})
	}
}

func (l *Losses) add(sent time.Time, more tally) {
	if uint64(l.newest-sent.Unix()) < uint64(len(l.seconds)) {
		l.at(sent.Unix()).add(more)
	}
}

func (l *Losses) at(second int64) *tally { return &l.seconds[uint64(second)%uint64(len(l.seconds))] }

// pass is the passing of time.
func (l *Losses) pass(now time.Time) {
	passed := now.Unix() - l.newest
	if passed == 0 || passed == -1 { // the callers' times may be a little out of order
		return
	}
	l.newest = now.Unix()
	for ago := range min(uint64(passed), uint64(len(l.seconds))) {
		*l.at(l.newest - int64(ago)) = tally{}
	}
	l.judge()
}

func (l *Losses) judge() {
	var since tally // the first loss
	var seconds, rate int64
	for ago := int64(len(l.seconds)) - 1; ago > 0; ago-- {
		second := *l.at(l.newest - ago)
		if second.lost > 0 {
			seconds, rate = seconds+1, rate+int64(second.sent)*int64(second.lost)
		}
		if seconds > 0 {
			since.add(second)
		}
	}
	begins := since.share() > lossyShare && since.lost >= lossyQueries && seconds >= lossySeconds
	if lasts := l.Lossy() && since.share() >= lossyShare/2; !begins && !lasts {
		l.loss = Loss{}
		return
	}
	l.loss = Loss{since.share(), l.loss.OnlyWhenBusy || l.sparedBelow(int32(rate/int64(since.lost))*3/4)}
}

// sparedBelow reports whether the loss began with a rate, and the seconds below that have lost far less than their share.
func (l *Losses) sparedBelow(rate int32) bool {
	const unsettled = 3 // seconds, whose lost queries have not all timed out
	var quiet, busy, busyAndWell tally
	for ago := int64(len(l.seconds)) - 1; ago >= unsettled; ago-- {
		if second := *l.at(l.newest - ago); second.sent < rate {
			quiet.add(second)
		} else if busy.add(second); busy.lost == 0 {
			busyAndWell = busy
		}
	}
	// About this many losses that have not happened are no chance.
	const telling = lossyQueries / 2
	expected := float64(quiet.sent) * busy.share()
	return expected >= telling && float64(quiet.lost) < expected/4 && float64(busyAndWell.sent)*busy.share() < telling
}
