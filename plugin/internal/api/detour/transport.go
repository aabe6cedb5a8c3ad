package detour

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"
)

// Wrap returns a transport that uses usual, except during a detour.
func (r *Router) Wrap(usual http.RoundTripper) http.RoundTripper { return routed{usual, r} }

type routed struct {
	usual  http.RoundTripper
	router *Router
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t routed) WrappedRoundTripper() http.RoundTripper { return t.usual }

func (t routed) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" || hostPort(request.URL) != t.router.usual { // a redirect
		return t.usual.RoundTrip(request)
	}
	for {
		p := t.router.current()
		response, err := t.attempt(p, request)
		if err == nil || p.ctx.Err() == nil || request.Body != nil {
			return response, err
		}
	}
}

// attempt gives up if the Router leaves the path. An error is the transport's own, and comes as soon as it has it.
func (t routed) attempt(p *path, request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	unlink := context.AfterFunc(p.ctx, cancel)
	release := func() { unlink(); cancel() }

	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	go t.router.searchWhile(waiting, p)
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { stopWaiting(); t.router.connected(p) }}

	t.router.locked(func() { p.unanswered = cmp.Or(p.unanswered, time.Now()) })
	response, err := cmp.Or(p.transport, t.usual).RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil {
		if waiting.Err() == nil {
			go t.router.search(p) // for client-go's next try
		}
		release()
		return nil, err
	}
	closed := t.router.answered(p, response.StatusCode)
	response.Body = &body{response.Body, p, request.URL.Query().Get("watch") == "true", sync.OnceFunc(func() { closed(); release() })}
	return response, nil
}

// answered records a response, and returns what to call when it is closed. A refusal such as a 403 or a 429 comes from a server that works.
func (r *Router) answered(on *path, status int) (closed func()) {
	if status >= http.StatusInternalServerError || status == http.StatusUnauthorized {
		return func() {}
	}
	r.locked(func() { on.open, on.unanswered = on.open+1, time.Time{} })
	return func() { r.locked(func() { on.open-- }) }
}

func (r *Router) searchWhile(waiting context.Context, on *path) {
	for {
		select {
		case <-waiting.Done():
			return
		case <-time.After(connectPatience):
			r.search(on)
		}
	}
}

type body struct {
	io.ReadCloser
	path    *path
	isWatch bool
	release func()
}

// Read ends a watch on a path that is left as its timeout would, so that client-go resumes it at once and does not list again.
func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && b.isWatch && b.path.ctx.Err() != nil {
		err = io.EOF
	}
	return n, err
}

func (b *body) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
