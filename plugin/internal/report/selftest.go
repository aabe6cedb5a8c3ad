package report

import (
	"fmt"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
)

// SelfTestFailed is the line for a server that answers no cluster name.
func SelfTestFailed(err error) logline.Line {
	return logline.New(logline.SelfTest, fmt.Sprintf("this server stays unready until it answers a cluster name, and %v. If it is meant to answer none, set %s=off.", err, corefile.SelfTestEnv))
}
