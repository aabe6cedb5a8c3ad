package report

import (
	"time"

	"github.com/loopguard/loopguard/internal/logline"
)

// Logger is the part of CoreDNS's logger that reports need.
type Logger interface {
	Info(...any)
	Warning(...any)
}

// Recorder makes Kubernetes Events. It must not block.
type Recorder interface {
	Fault(logline.Line)
	Recovery(logline.Line)
}

// Output is where faults are told.
type Output struct {
	Log    Logger
	Events Recorder // may be nil
}

// fault tells of one that is new or has changed, or else reminds of one that has lasted.
func (o Output) fault(line logline.Line, lasted time.Duration) {
	if o.Events != nil {
		o.Events.Fault(line) // also as a reminder, since an Event expires after an hour
	}
	if lasted > 0 {
		line.Text += " This has lasted " + lasted.Round(time.Second).String() + "."
	}
	o.Log.Warning(line.String())
}

func (o Output) recovery(line logline.Line) {
	if o.Events != nil {
		o.Events.Recovery(line)
	}
	o.Log.Info(line.String())
}
