package report

import (
	"fmt"
	"time"

	"github.com/loopguard/loopguard/internal/logline"
)

// syncSaved reports that answers come from data that was up to date at asOf, unless that is zero.
func (a *API) syncSaved(asOf, now time.Time) {
	a.onSaved.Store(!asOf.IsZero())
	var faults []fault[string]
	if !asOf.IsZero() {
		age := max(0, now.Sub(asOf)).Round(time.Second).String()
		f := newFault(logline.APISnapshot, "Answering cluster names from saved data that is "+age+" old, because this replica has not synced with the Kubernetes API. "+
			"Later changes to Services are missing. It stays unready until it has synced, and a new pod would not have this data.",
			"This replica has synced with the Kubernetes API, and has dropped its saved data.")
		f.line = f.line.With("state", logline.SnapshotServing, "age", age)
		faults = append(faults, f)
	}
	for _, f := range a.saved.sync(a.out, faults, now) {
		a.out.recovery(f.ended)
	}
}

// SnapshotIgnored says why a block's file is not used.
func SnapshotIgnored(file string, cause error) logline.Line {
	return logline.New(logline.APISnapshot, fmt.Sprintf("The snapshot %s is ignored: %v. Cluster names fail here until this replica has synced "+
		"with the Kubernetes API, and then it replaces the file.", file, cause), "file", file, "state", "ignored")
}

// Saves logs the failures to write one block's file. Only one goroutine may use it.
type Saves struct {
	out      Output
	file     string
	failures journal[string]
}

// NewSaves returns one that has logged nothing.
func NewSaves(out Output, file string) *Saves { return &Saves{out, file, journal[string]{}} }

// Tried takes the result of each try.
func (s *Saves) Tried(err error, now time.Time) {
	var faults []fault[string]
	if err != nil {
		f := newFault(logline.APISnapshot, fmt.Sprintf("The snapshot %s cannot be written: %v. Answers are not affected, but a restart during an outage "+
			"of the Kubernetes API would find old data or none. Mount a writable volume with free space there, such as an emptyDir.", s.file, err),
			fmt.Sprintf("The snapshot %s is written again.", s.file), "file", s.file)
		f.line = f.line.With("state", "unwritable")
		faults = append(faults, f)
	}
	for _, f := range s.failures.sync(s.out, faults, now) {
		s.out.recovery(f.ended)
	}
}
