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
)

// packed is a Corefile and the files around it.
type packed struct {
	source Source
	files  Files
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
func unpack(input Source) ([]packed, error) {
	// Like kubectl, and unlike CoreDNS, this takes UTF-16 with a BOM.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), input.Data)
	if err != nil || !looksLikeManifest.Match(text) {
		return []packed{{input, Disk}}, nil
	}
	objects, err := decodeManifests(text)
	if err != nil {
		return nil, fmt.Errorf("%s looks like a Kubernetes manifest, but cannot be read (%w): correct it, or pass the Corefile itself", input.Name, err)
	}
	var corefiles []packed
	for _, object := range objects {
		object = object.annotated()
		if _, found := object.Data["Corefile"]; found && object.Kind == "ConfigMap" {
			corefiles = append(corefiles, packed{object.source(input, "Corefile"), object.files(input, objects)})
		}
	}
	if len(corefiles) == 0 {
		return nil, fmt.Errorf("%s has no ConfigMap with the key Corefile: pass the output of kubectl -n kube-system get configmap coredns -o yaml", input.Name)
	}
	return corefiles, nil
}

func decodeManifests(text []byte) ([]manifest, error) {
	if json.Valid(text) { // JSON has escapes and white space that YAML lacks
		var value any
		_ = json.Unmarshal(text, &value)
		text, _ = json.Marshal(value)
	}
	var objects []manifest
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var object manifest
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		objects = append(append(objects, object), object.Items...)
	}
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
func (m manifest) files(input Source, all []manifest) Files {
	return func(pattern string) ([]Source, error) {
		holders := []manifest{m}
		if folder := filepath.Dir(pattern); folder != folderOf(input) && folder != "/etc/coredns" {
			holders = slices.DeleteFunc(slices.Clone(all), func(other manifest) bool {
				_, hasCorefile := other.Data["Corefile"]
				return other.Kind != "ConfigMap" || hasCorefile || filepath.Base(pattern) == "*"
			})
		}
		var sources []Source
		for _, holder := range holders {
			for _, key := range slices.Sorted(maps.Keys(holder.Data)) {
				if matched, _ := filepath.Match(filepath.Base(pattern), key); matched {
					sources = append(sources, holder.source(input, key))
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
