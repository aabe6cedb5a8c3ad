// Package resolvconf reads the nameservers of a resolv.conf, and says what it skips and why.
package resolvconf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
)

const (
	// MaxSize is the largest file that is read.
	MaxSize = 1 << 20
	// MaxServers is the most upstreams that one forward takes.
	MaxServers = 15
	// maxNotes keeps a file full of garbage from flooding the log.
	maxNotes = 20
)

// ErrTooLarge is returned for a file over MaxSize.
var ErrTooLarge = errors.New("larger than 1 MiB, so it is refused: check that the path names a resolv.conf")

// Server is one usable nameserver line.
type Server struct {
	Addr netip.Addr
	Line int
}

// Note is a remark about one line.
type Note struct {
	Line    int
	Message string
	Fix     string
}

// File is what a resolv.conf says.
type File struct {
	Servers []Server // in file order, without duplicates
	Notes   []Note
}

// Read parses the file at path. Its errors name the path.
func Read(path string) (File, error) {
	data, err := ReadBytes(path)
	return Parse(data), err
}

// ReadBytes returns the content of the file at path, within MaxSize.
func ReadBytes(path string) ([]byte, error) {
	// Opening a pipe would block until someone writes to it.
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
		return nil, fmt.Errorf("%s is a pipe: name a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s is %w", path, ErrTooLarge)
	}
	return data, nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Parse never fails: what it cannot use becomes a Note.
func Parse(data []byte) File {
	var file File
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) || bytes.Contains(data, []byte("n\x00a\x00m\x00e\x00")) {
		file.note(1, "the file is UTF-16, which no resolver reads", "save it as UTF-8")
		return file
	}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(data))) {
		number++
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(strings.TrimPrefix(line, "\ufeff"))
		if len(fields) > 0 && strings.EqualFold(fields[0], "nameserver") {
			file.addServer(number, fields[0], fields[1:])
		}
	}
	return file
}

func (f *File) addServer(line int, keyword string, values []string) {
	if len(values) == 0 {
		f.note(line, "not an IP address, skipped: the line has no value", "add an address or remove the line")
		return
	}
	addr, err := netip.ParseAddr(values[0])
	if err != nil {
		f.note(line, fmt.Sprintf("not an IP address, skipped: %.60q", values[0]), "write one full IP address, with no port")
		return
	}
	if addr.Zone() != "" && addr.IsLinkLocalUnicast() {
		f.note(line, fmt.Sprintf("%.60q cannot be used, because forward drops the interface of a link-local address", values[0]),
			"name the server by a routable address")
		return
	}
	addr = addr.WithZone("").Unmap()
	if keyword != "nameserver" {
		f.note(line, fmt.Sprintf("glibc ignores this spelling (%q), though loopguard uses the line", keyword), "write nameserver in lower case")
	}
	if len(values) > 1 {
		f.note(line, "only the first address counts", "give each address a nameserver line of its own")
	}
	switch {
	case slices.ContainsFunc(f.Servers, func(s Server) bool { return s.Addr == addr }):
	case len(f.Servers) == MaxServers:
		f.note(line, fmt.Sprintf("more than forward takes, skipped: only the first %d nameservers are used", MaxServers), "remove the extra lines")
	default:
		f.Servers = append(f.Servers, Server{addr, line})
	}
}

func (f *File) note(line int, message, fix string) {
	switch {
	case len(f.Notes) < maxNotes:
		f.Notes = append(f.Notes, Note{line, message, fix})
	case len(f.Notes) == maxNotes:
		f.Notes = append(f.Notes, Note{line, "further bad lines are not listed", "fix those above first"})
	}
}
