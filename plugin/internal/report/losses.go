package report

import (
	"fmt"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/logline"
)

// lossy returns a fault for each upstream or fallback that loses queries.
func (b *Block) lossy(state State) (faults []fault[string]) {
	for i := range state.Plans {
		for _, key := range firstProbes(&state.Plans[i]) {
			loss, lossy := state.Losses[key.With("", 0)]
			if !lossy {
				continue
			}
			subject, fields := describe(&state.Plans[i], key)
			f := newFault(logline.UpstreamLossy, subject+" loses queries. Their clients wait for a second try. "+
				advice.Loss(loss.OnlyWhenBusy, b.around.Place), subject+" is no longer seen to lose queries.", fields...)
			f.line = f.line.With("loss", fmt.Sprintf("%.0f%%", 100*loss.Share))
			faults = append(faults, f)
		}
	}
	return faults
}
