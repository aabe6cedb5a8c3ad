package values

import (
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/internal/finding"
)

// Document is a values file.
type Document struct {
	// NotCarried has a sentence for each thing that the values leave out, or that could not be read.
	NotCarried []string

	title string
	body  strings.Builder
}

func (d *Document) lacks(format string, args ...any) {
	d.NotCarried = append(d.NotCarried, finding.Clean(fmt.Sprintf(format, args...)))
}

// set adds a top-level value. The comment may hold text from the cluster.
func set[T any](d *Document, comment, key string, value T) {
	text, err := yaml.Marshal(map[string]T{key: value})
	if err != nil {
		d.lacks("The value %s cannot be written as YAML: %v.", key, err)
		return
	}
	if comment != "" {
		d.comment(comment)
	}
	d.body.Write(text)
}

func (d *Document) comment(lines ...string) {
	d.body.WriteString("\n")
	for _, line := range lines {
		d.body.WriteString("# " + finding.Clean(line) + "\n")
	}
}

func (d *Document) String() string {
	text := "# " + finding.Clean(d.title) + "\n# Add your image, and a fallback or hostResolvers. `helm show values` explains the rest.\n"
	if len(d.NotCarried) > 0 {
		text += "#\n# NOT CARRIED OVER:\n# - " + strings.Join(d.NotCarried, "\n# - ") + "\n"
	}
	return text + d.body.String()
}
