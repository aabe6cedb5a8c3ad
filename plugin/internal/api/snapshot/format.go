package snapshot

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// A file is lines of JSON in gzip, whose checksum shows damage: a header, and then records.
// Any change needs a new version, a reader for each older one, and a file of it in testdata.
const version = 1

// The limits, before compression. 10,000 Services with 148,000 endpoints take under a tenth of the first.
const (
	maxBytes = 64 << 20
	maxLine  = 2 << 20 // more than etcd allows an object
)

var (
	errTooLarge = fmt.Errorf("it is larger than the limit of %d MiB", maxBytes>>20)
	errDamaged  = errors.New("it is damaged")
)

type header struct {
	Version int      `json:"version"`
	Cluster string   `json:"cluster"`
	Options []string `json:"options"`
	Serials [3]int64 `json:"serials"` // by kubernetes.ModifiedMode
}

// The kinds of record.
const (
	kindNamespace       = "namespace"
	kindService         = "service"
	kindEndpoints       = "endpoints" // one EndpointSlice; Name is its Service's
	kindImport          = "import"
	kindImportEndpoints = "importEndpoints"
)

// record has only what a response can depend on.
type record struct {
	Kind         string   `json:"kind"`
	Namespace    string   `json:"namespace"`
	Name         string   `json:"name,omitempty"`
	Type         string   `json:"type,omitempty"`
	ClusterIPs   []string `json:"clusterIPs,omitempty"`
	ExternalIPs  []string `json:"externalIPs,omitempty"`
	ExternalName string   `json:"externalName,omitempty"`
	Ports        []port   `json:"ports,omitempty"`

	// Of endpoints. Hostnames and Pods are empty, or have one for each of IPs: an object for each address would double the time.
	IPs       []string          `json:"ips,omitempty"`
	Hostnames []string          `json:"hostnames,omitempty"`
	Pods      []string          `json:"pods,omitempty"`
	Zones     map[string]string `json:"zones,omitempty"` // by address
	Cluster   string            `json:"cluster,omitempty"`
}

type port struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Port     int32  `json:"port"`
}

// limited refuses to write what decode would refuse to read.
type limited struct {
	io.Writer
	written int
}

func (l *limited) Write(line []byte) (int, error) {
	if l.written += len(line); l.written > maxBytes || len(line) > maxLine {
		return 0, errTooLarge
	}
	return l.Writer.Write(line)
}

func encode(w io.Writer, head header, records iter.Seq[record]) error {
	buffer := bufio.NewWriter(w)
	zip, err := gzip.NewWriterLevel(buffer, gzip.BestSpeed)
	if err != nil {
		return err
	}
	lines := json.NewEncoder(&limited{Writer: zip})
	if err := lines.Encode(head); err != nil {
		return err
	}
	var r record // one for all, which spares the garbage
	for r = range records {
		if err := lines.Encode(&r); err != nil {
			return err
		}
	}
	if err := zip.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}

// decode reads the file twice, so that one that is damaged or too large takes no memory.
func decode(file io.ReadSeeker, origin Origin) (*index, error) {
	var size int64
	zip, err := gzip.NewReader(file)
	if err == nil {
		size, err = io.Copy(io.Discard, io.LimitReader(zip, maxBytes+1))
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("it is cut short")
	case err != nil:
		return nil, fmt.Errorf("%w (%w)", errDamaged, err)
	case size > maxBytes:
		return nil, errTooLarge
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	if err := zip.Reset(file); err != nil {
		return nil, err
	}
	return decodeLines(io.LimitReader(zip, size), origin)
}

func decodeLines(text io.Reader, origin Origin) (*index, error) {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxLine)
	lines.Scan()
	var head header
	switch err := json.Unmarshal(lines.Bytes(), &head); {
	case head.Version != version && head.Version != 0:
		return nil, fmt.Errorf("its format is version %d, and this release reads version %d", head.Version, version)
	case err != nil || head.Version == 0:
		return nil, fmt.Errorf("%w at line 1", errDamaged)
	case head.Cluster != origin.cluster():
		return nil, errors.New("it is from another cluster: the API's address or CA differs")
	case !slices.Equal(head.Options, origin.options):
		return nil, fmt.Errorf("it was saved with other kubernetes options (%.200q)", strings.Join(head.Options, "; "))
	}
	data, number := newIndex(head.Serials), 2
	for ; lines.Scan(); number++ {
		var r record
		if json.Unmarshal(lines.Bytes(), &r) != nil || !data.add(r) {
			return nil, fmt.Errorf("%w at line %d", errDamaged, number)
		}
	}
	if lines.Err() != nil {
		return nil, fmt.Errorf("%w at line %d", errDamaged, number)
	}
	data.sort()
	return data, nil
}
