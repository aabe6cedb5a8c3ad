package check

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// MaxInput is the size of the largest Corefile or manifest that is read.
const MaxInput = 16 << 20

// Source is the text of one file.
type Source struct {
	Path       string // where the server sees it; relative imports start from there
	Name       string // what findings call it
	LineOffset int    // the lines of Name that come before Data
	Data       []byte
}

// ErrUnseen means that a file may exist where the server runs, but cannot be seen from here.
var ErrUnseen = errors.New("not visible from here")

// Files finds the files that a Corefile names. A pattern without a wildcard that matches
// nothing gives fs.ErrNotExist or ErrUnseen.
type Files func(pattern string) ([]Source, error)

// IsGlob reports whether an import pattern may match nothing.
func IsGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[]") }

// Disk is the Files of this machine.
func Disk(pattern string) ([]Source, error) {
	paths := []string{pattern}
	if IsGlob(pattern) {
		if _, err := os.Stat(filepath.Dir(pattern)); err != nil && !IsGlob(filepath.Dir(pattern)) {
			return nil, ErrUnseen
		}
		var err error
		if paths, err = filepath.Glob(pattern); err != nil {
			return nil, err
		}
	}
	var sources []Source
	size := 0
	for _, path := range paths {
		if size > MaxInput { // enough to be refused
			break
		}
		// Opening a pipe would block until someone writes to it.
		if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
			return nil, fmt.Errorf("%s is a pipe", path)
		}
		source, err := ReadFile(path)
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("%w (%w)", ErrUnseen, err)
		} else if err != nil {
			return nil, err
		}
		sources, size = append(sources, source), size+len(source.Data)
	}
	return sources, nil
}

// ReadFile reads one file, within MaxInput.
func ReadFile(path string) (Source, error) {
	file, err := os.Open(path)
	if err != nil {
		return Source{}, err
	}
	defer file.Close()
	return Read(path, file)
}

// Read reads a stream, within MaxInput.
func Read(name string, r io.Reader) (Source, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxInput+1))
	if err == nil && len(data) > MaxInput {
		err = fmt.Errorf("%s is larger than %d MiB: check that it is the right file", name, MaxInput>>20)
	}
	return Source{Path: name, Name: name, Data: data}, err
}
