package redial

import (
	"context"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// server meets each request with fault until it is back.
type server struct {
	back          time.Time
	fault         func(*http.Request, *httptrace.ClientTrace) (*http.Response, error)
	tries, knocks atomic.Int32
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	s.tries.Add(1)
	trace := httptrace.ContextClientTrace(request.Context())
	trace.ConnectStart("tcp", "10.96.0.1:443")
	if time.Now().Before(s.back) {
		return s.fault(request, trace)
	}
	return answer(trace, http.StatusOK)
}

func answer(trace *httptrace.ClientTrace, status int) (*http.Response, error) {
	trace.ConnectDone("tcp", "10.96.0.1:443", nil)
	trace.GotConn(httptrace.GotConnInfo{})
	return &http.Response{StatusCode: status, Body: http.NoBody}, nil
}

func (s *server) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	s.knocks.Add(1)
	if time.Now().Before(s.back) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	conn, _ := net.Pipe()
	return conn, nil
}

func (s *server) get(ctx context.Context) (status int, err error) {
	request, _ := http.NewRequest(http.MethodGet, "https://10.96.0.1/api/v1/services", nil)
	response, err := transport{ctx, s, s.dial}.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

type fault = func(*http.Request, *httptrace.ClientTrace) (*http.Response, error)

func failing(err error) fault {
	return func(*http.Request, *httptrace.ClientTrace) (*http.Response, error) { return nil, err }
}

func dropping(request *http.Request, _ *httptrace.ClientTrace) (*http.Response, error) {
	select {
	case <-request.Context().Done():
		return nil, request.Context().Err()
	case <-time.After(30 * time.Second):
		return nil, syscall.ETIMEDOUT
	}
}

func TestReturnIsNoticedAtOnce(t *testing.T) {
	for name, fault := range map[string]fault{
		"refused": failing(syscall.ECONNREFUSED), "no route": failing(syscall.EHOSTUNREACH), "a load balancer hangs up": failing(io.EOF), "dropped": dropping,
	} {
		for outage := time.Second; outage < 5*time.Minute; outage += 7 * time.Second {
			synctest.Test(t, func(t *testing.T) {
				s := &server{back: time.Now().Add(outage), fault: fault}
				status, err := s.get(t.Context())
				require.NoError(t, err, name)
				require.Equal(t, http.StatusOK, status)
				require.LessOrEqual(t, time.Since(s.back), 3*time.Second, "%s for %v", name, outage)
				require.LessOrEqual(t, float64(s.tries.Load()+s.knocks.Load()), outage.Seconds()+2, "one try a second at most")
			})
		}
	}
}

func TestWhatReachedTheServerIsNotRepeated(t *testing.T) {
	status := func(code int) fault {
		return func(_ *http.Request, trace *httptrace.ClientTrace) (*http.Response, error) {
			return answer(trace, code)
		}
	}
	for name, fault := range map[string]fault{
		"429": status(429), "500": status(500), "503": status(503), "wrong CA": failing(x509.UnknownAuthorityError{}),
		"reset after the request": func(_ *http.Request, trace *httptrace.ClientTrace) (*http.Response, error) {
			trace.GotConn(httptrace.GotConnInfo{})
			return nil, syscall.ECONNRESET
		},
		"slow handshake": func(_ *http.Request, trace *httptrace.ClientTrace) (*http.Response, error) {
			trace.ConnectDone("tcp", "10.96.0.1:443", nil)
			time.Sleep(9 * time.Second)
			return answer(trace, 429)
		},
		"panic": func(*http.Request, *httptrace.ClientTrace) (*http.Response, error) { panic("a bug") },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &server{back: time.Now().Add(time.Minute), fault: fault}
			status, _ := s.get(t.Context())
			require.NotEqual(t, http.StatusOK, status, name)
			require.EqualValues(t, 1, s.tries.Load()+s.knocks.Load(), name)
		})
	}
}

func TestReloadEndsAHeldList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		_, err := (&server{back: time.Now().Add(time.Hour), fault: failing(syscall.ECONNREFUSED)}).get(ctx)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}
