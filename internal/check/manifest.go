package check

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/loopguard/loopguard/internal/corefile"
)

// packed is a Corefile and the files around it.
type packed struct {
	source     func() Source // made when it is needed, since YAML aliases can repeat a large text
	files      Files
	inManifest bool
}

type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]yaml.Node
	Items    []manifest
	Spec     yaml.Node
}

// CorefileAnnotation has the Corefile in the pods of loopguard's chart.
const CorefileAnnotation = "loopguard/corefile"

// annotated returns a workload of the chart as if it were the ConfigMap of its Corefile.
func (m manifest) annotated() manifest {
	var spec struct {
		Template struct {
			Metadata struct{ Annotations map[string]yaml.Node }
		}
	}
	_ = m.Spec.Decode(&spec) // other kinds have other specs
	if text, found := spec.Template.Metadata.Annotations[CorefileAnnotation]; found {
		m.Kind, m.Data = "ConfigMap", map[string]yaml.Node{"Corefile": text}
	}
	return m
}

var looksLikeManifest = regexp.MustCompile(`(?m)^\s*"?(apiVersion|kind)"?\s*:\s|\A\s*\{\s*"`)

// unpack returns the input itself, or the Corefile of each ConfigMap and each workload of the chart in it.
func unpack(input Source, work *budget) ([]packed, error) {
	// Like kubectl, and unlike CoreDNS, this takes UTF-16 with a BOM.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), input.Data)
	if err != nil || !looksLikeManifest.Match(text) {
		return []packed{{source: func() Source { return input }, files: Disk}}, nil
	}
	objects, err := decodeManifests(input.Name, text, work)
	if work.exceeded != nil {
		return nil, work.exceeded
	} else if err != nil {
		return nil, fmt.Errorf("%s looks like a Kubernetes manifest, but cannot be read (%w): correct it, or pass the Corefile itself", input.Name, err)
	}
	var corefiles []packed
	for _, object := range objects {
		object = object.annotated()
		if _, found := object.Data["Corefile"]; found && object.Kind == "ConfigMap" {
			corefiles = append(corefiles, packed{func() Source { return object.source(input, "Corefile") }, object.files(input, objects, work), true})
		}
	}
	if len(corefiles) == 0 {
		return nil, fmt.Errorf("%s has no ConfigMap with the key Corefile: pass the output of kubectl -n kube-system get configmap coredns -o yaml", input.Name)
	}
	return corefiles, nil
}

func decodeManifests(name string, text []byte, work *budget) ([]manifest, error) {
	if json.Valid(text) { // JSON has escapes and white space that YAML lacks
		var value any
		_ = json.Unmarshal(text, &value)
		text, _ = json.Marshal(value)
	}
	var objects []manifest
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if !work.spend(corefile.Position{File: name, Line: document.Line}, cost{steps: keyPairs(&document)}) {
			return nil, work.exceeded
		}
		var object manifest
		if err := document.Decode(&object); err != nil {
			return nil, err
		}
		objects = append(append(objects, object), object.Items...)
	}
}

// keyPairs counts the comparisons with which the YAML decoder looks for repeated keys.
func keyPairs(node *yaml.Node) (pairs int) {
	if keys := len(node.Content) / 2; node.Kind == yaml.MappingNode {
		pairs = min(keys, 1<<15) * min(keys, 1<<15) / 2
	}
	for _, child := range node.Content {
		pairs = min(pairs+keyPairs(child), maxSteps+1)
	}
	return pairs
}

// source numbers lines as in the manifest where it can: in a literal block (Corefile: |).
func (m manifest) source(input Source, key string) Source {
	value := m.Data[key]
	if value.Alias != nil {
		value = *value.Alias
	}
	source := Source{Path: filepath.Join(folderOf(input), key), Name: input.Name, LineOffset: value.Line, Data: []byte(value.Value)}
	if value.Style&yaml.LiteralStyle == 0 {
		source.Name, source.LineOffset = fmt.Sprintf("%s[%s/%s]", input.Name, m.Metadata.Name, key), 0
	}
	return source
}

// files finds imports among the ConfigMap's own keys, then among the manifest's other
// ConfigMaps (as with coredns-custom), then on disk.
func (m manifest) files(input Source, all []manifest, work *budget) Files {
	return func(pattern string) ([]Source, error) {
		at, holders := corefile.Position{File: input.Name, Line: m.Data["Corefile"].Line}, []manifest{m}
		if folder := filepath.Dir(pattern); folder != folderOf(input) && folder != "/etc/coredns" {
			if !work.spend(at, cost{steps: len(all) * stepsPerKey}) {
				return nil, work.exceeded
			}
			holders = slices.DeleteFunc(slices.Clone(all), func(other manifest) bool {
				_, hasCorefile := other.Data["Corefile"]
				return other.Kind != "ConfigMap" || hasCorefile || filepath.Base(pattern) == "*"
			})
		}
		var sources []Source
		size := 0
		for _, holder := range holders {
			if !work.spend(at, cost{steps: len(holder.Data) * stepsPerKey}) {
				return nil, work.exceeded
			}
			for _, key := range slices.Sorted(maps.Keys(holder.Data)) {
				if matched, _ := filepath.Match(filepath.Base(pattern), key); matched && size <= MaxInput { // more would be refused anyway
					source := holder.source(input, key)
					sources, size = append(sources, source), size+len(source.Data)
				}
			}
		}
		if len(sources) > 0 {
			return sources, nil
		}
		sources, err := Disk(pattern)
		if errors.Is(err, fs.ErrNotExist) {
			err = ErrUnseen
		}
		return sources, err
	}
}
