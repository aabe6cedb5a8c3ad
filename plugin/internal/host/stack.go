package host

// queryStack is about what the plugins, forward and the socket calls under them need for a query.
const queryStack = 8 << 10

// ReserveStack grows the goroutine's stack now, in one step. Each query starts on a small stack, and
// Go's cost for growing it rises with the number of frames on it, to which loopguard adds several.
// Without this, a query takes 4% more CPU than in stock CoreDNS. Pass false: only the frame's size matters.
//
//go:noinline
func ReserveStack(touch bool) byte {
	if touch {
		var frame [queryStack]byte
		return first(frame[:])
	}
	return 0
}

//go:noinline
func first(frame []byte) byte { return frame[0] }
