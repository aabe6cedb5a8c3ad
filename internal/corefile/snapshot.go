package corefile

import (
	"fmt"
	"strings"
)

// Snapshot is the option snapshot.
type Snapshot struct {
	Position        // zero if it is not set
	Dir      string // empty for off
}

func (s *Snapshot) set(args []string, at Position) error {
	if len(args) == 1 && args[0] != "" {
		on, isSwitch := switches[strings.ToLower(args[0])]
		if *s = (Snapshot{Position: at}); !isSwitch {
			s.Dir = args[0]
		}
		if !on {
			return nil
		}
	}
	return newError(at, fmt.Sprintf("bad snapshot %q", strings.Join(args, " ")), "write one folder, such as /var/lib/loopguard, or off")
}
