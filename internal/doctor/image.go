package doctor

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

var (
	unknownDirective = regexp.MustCompile(`Unknown directive '(.*)'`)
	officialImage    = regexp.MustCompile(`^((docker\.io/)?coredns/|(registry\.k8s\.io|k8s\.gcr\.io)/(coredns/)?|(docker\.io/)?rancher/mirrored-coredns-)coredns[:@]`)
)

// unknownDirectives finds what the Corefile uses and the image lacks. An image may have plugins
// from anywhere, so a name that stock CoreDNS lacks is no proof by itself.
func (e exam) unknownDirectives(r *survey.Replica) (faults []fault) {
	rejection, rejected := crashLog(r).Last(unknownDirective)
	if line, failed := lastFailedReload(r); failed {
		rejection, rejected = survey.Log{line}.Last(unknownDirective)
	}
	for _, d := range directives(r.Config()) {
		f := e.mismatch(r, d.Name, check.Object(d.Position))
		switch {
		case rejected != nil && rejected[1] == d.Name:
			f.Evidence, rejected = []string{r.Pod.Name + " " + e.quoteLog(rejection)}, nil
		case check.IsStock(d.Name) || startedWithCorefile(r) || usesPlugin(r, d.Name):
			continue
		case d.Name == "loopguard" && hasLoopguard(r):
			continue
		case isOurBinary(r) && !slices.Contains(corefile.Directives, d.Name):
			f.Evidence = []string{"it runs loopguard's binary, which has the stock plugins and loopguard"}
		case coreDNSVersion(r) == "":
			continue // nothing is known of the binary, and the skipped reads say why
		case officialImage.MatchString(r.Container.Image) && r.Log.Err == nil:
			f.Evidence = []string{"it runs stock CoreDNS " + coreDNSVersion(r)}
		case d.Name == "loopguard" && r.Log.Err == nil && r.Metrics.Value != nil && hasStartLine(r):
			f.Evidence = []string{"it runs CoreDNS " + coreDNSVersion(r) + ", with no sign of loopguard in its log or metrics"}
		default:
			f.Severity = finding.Warning
			f.Message = fmt.Sprintf("The directive %q is not in stock CoreDNS, and no running replica uses it yet. Unless the image %s is built with it, new pods will crash.", d.Name, r.Container.Image)
		}
		faults = append(faults, same(f))
	}
	if rejected != nil && !r.Ready() {
		faults = append(faults, func(g group) finding.Finding {
			f := e.mismatch(r, rejected[1], "")
			f.Evidence = []string{e.quoteLog(rejection)}
			if len(r.Config().Blocks) > 0 && !slices.ContainsFunc(directives(r.Config()), func(d check.Directive) bool { return d.Name == rejected[1] }) {
				f.Evidence, f.Fix = append(f.Evidence, "the ConfigMap no longer has that directive"), e.recreate(g)
			}
			return f
		})
	}
	return faults
}

func hasStartLine(r *survey.Replica) bool {
	_, found := r.Log.Value.Last(startLine)
	return found != nil
}

func usesPlugin(r *survey.Replica, name string) bool {
	return slices.ContainsFunc(r.Metrics.Value["coredns_plugin_enabled"], func(s survey.Sample) bool { return s.Labels["name"] == name })
}

func (e exam) mismatch(r *survey.Replica, directive, object string) finding.Finding {
	advised := "In the Corefile, " + check.UnknownDirectiveCure(directive) + "."
	if directive == "loopguard" {
		advised = "Write a bare loop instead, which both images accept, or run loopguard's image."
	}
	return finding.Finding{
		Code: finding.ImageCorefileMismatch, Severity: finding.Error, Object: object,
		Message: fmt.Sprintf("The image %s does not know the directive %q, so every pod that starts with this Corefile crashes.", r.Container.Image, directive),
		Fix:     slices.Concat(e.rollBack(r), []string{finding.Note("%s", advised)}, e.editCorefile(r, object)),
	}
}
