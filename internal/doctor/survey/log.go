package survey

import (
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	tailLines = 3000
	tailBytes = 4 << 20
	headBytes = 64 << 10
)

// Line is one line of a container's log.
type Line struct {
	Time time.Time
	Text string
}

// Log is the start and the end of a container's log, oldest line first.
type Log []Line

// ParseLog splits a log that was requested with timestamps.
func ParseLog(text string) Log {
	var log Log
	for line := range strings.Lines(text) {
		stamp, rest, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		if when, err := time.Parse(time.RFC3339Nano, stamp); err == nil && rest != "" {
			log = append(log, Line{when, rest})
		}
	}
	return log
}

// Last returns the newest line that matches, with the pattern's groups. They are nil if none does.
func (l Log) Last(pattern *regexp.Regexp) (Line, []string) {
	for _, line := range slices.Backward(l) {
		if groups := pattern.FindStringSubmatch(line.Text); groups != nil {
			return line, groups
		}
	}
	return Line{}, nil
}

// Since returns the lines written after a time.
func (l Log) Since(when time.Time) Log {
	if first := slices.IndexFunc(l, func(line Line) bool { return line.Time.After(when) }); first >= 0 {
		return l[first:]
	}
	return nil
}

func (s *surveyor) readLog(ctx context.Context, r *Replica, previous bool) (Log, error) {
	fetch := func(options corev1.PodLogOptions) (string, error) {
		options.Container, options.Previous, options.Timestamps = r.Container.Name, previous, true
		return within(ctx, s.timeout, func(ctx context.Context) (string, error) {
			stream, err := s.CoreV1().Pods(r.Pod.Namespace).GetLogs(r.Pod.Name, &options).Stream(ctx)
			if err != nil {
				return "", err
			}
			defer stream.Close()
			text, err := io.ReadAll(io.LimitReader(stream, *options.LimitBytes))
			return string(text), err
		})
	}
	text, err := fetch(corev1.PodLogOptions{TailLines: new(int64(tailLines)), LimitBytes: new(int64(tailBytes))})
	if err != nil {
		return nil, err
	}
	tail := ParseLog(text)
	if len(tail) == 0 && strings.TrimSpace(text) != "" { // the kubelet reports a lost log with status 200
		return nil, errors.New(text)
	}
	if len(tail) == 0 || strings.Count(text, "\n") < tailLines {
		return tail, nil
	}
	// A busy log pushes out the first lines, which say which binary this is and how its start went.
	text, _ = fetch(corev1.PodLogOptions{LimitBytes: new(int64(headBytes))})
	head := slices.DeleteFunc(ParseLog(text), func(line Line) bool { return !line.Time.Before(tail[0].Time) })
	return append(head, tail...), nil
}
