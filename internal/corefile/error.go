package corefile

import "fmt"

// Error is a fault in the configuration, with its fix. Parts that the others make needless are empty.
type Error struct {
	Position
	Message string // what is wrong
	Fix     string // what to do about it
	Example string // a correct line
}

func newError(at Position, message, fix string) *Error {
	return &Error{Position: at, Message: message, Fix: fix}
}

// Text returns the parts as one sentence, without the position.
func (e *Error) Text() string {
	text := e.Message + e.Fix
	if e.Message != "" && e.Fix != "" {
		text = e.Message + ": " + e.Fix
	}
	if e.Example != "" {
		text += ", as in: " + e.Example
	}
	return text
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Text()
	}
	return fmt.Sprintf("%s:%d - %s", e.File, e.Line, e.Text())
}
