package detour

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	usual  = "10.96.0.1:443"
	first  = "192.0.2.1:6443"
	second = "192.0.2.2:6443"
)

// behaviour is what a new connection meets.
type behaviour func(context.Context) error

func after(wait time.Duration, err error) behaviour {
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
			return err
		}
	}
}

var (
	errImpostor = errors.New("wrong certificate")

	works    = after(10*time.Millisecond, nil)
	drops    = after(30*time.Second, syscall.ETIMEDOUT)
	refuses  = after(0, syscall.ECONNREFUSED)
	impostor = after(time.Millisecond, errImpostor)
)

type world struct {
	*Router
	stop context.CancelFunc

	mu         sync.Mutex
	addresses  map[string]behaviour
	statuses   map[string]int // other than 200; hangs for no reply
	handshakes int
}

const hangs = -1

func (w *world) set(address string, b behaviour) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.addresses[address] = b
}

func (w *world) connect(ctx context.Context, address string, handshakes int) error {
	w.mu.Lock()
	b := w.addresses[address]
	w.handshakes += handshakes
	w.mu.Unlock()
	return b(ctx)
}

type fakeNetwork struct{ *world }

func (n fakeNetwork) handshake(ctx context.Context, address string) error {
	return n.connect(ctx, address, 1)
}

func (n fakeNetwork) transport(_ context.Context, address string) (http.RoundTripper, error) {
	return server{n.world, address}, nil
}

// server names itself in the response's status, and keeps the body open.
type server struct {
	world   *world
	address string
}

func (s server) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if err := s.world.connect(ctx, s.address, 0); err != nil {
		return nil, err
	}
	if trace := httptrace.ContextClientTrace(ctx); trace != nil {
		trace.GotConn(httptrace.GotConnInfo{})
	}
	s.world.mu.Lock()
	status := cmp.Or(s.world.statuses[s.address], http.StatusOK)
	s.world.mu.Unlock()
	if status == hangs {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	body, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	return &http.Response{Status: s.address, StatusCode: status, Body: body}, nil
}

func inWorld(t *testing.T, addresses map[string]behaviour, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{addresses: addresses, statuses: map[string]int{}}
		var configured []string
		for address := range addresses {
			configured = append(configured, address)
		}
		ctx, stop := context.WithCancel(t.Context())
		w.Router, w.stop = newRouter(ctx, usual, configured, fakeNetwork{w}), stop
		test(t, w)
	})
}

// reply is the address that answered, and the body, which stays open until the test ends.
type reply struct {
	from string
	io.Reader
}

func (w *world) get(t *testing.T, url string) (reply, time.Duration, error) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	began := time.Now()
	response, err := w.Wrap(server{w, usual}).RoundTrip(request)
	if err != nil {
		return reply{}, time.Since(began), err
	}
	t.Cleanup(func() { response.Body.Close() })
	return reply{response.Status, response.Body}, time.Since(began), nil
}

func (w *world) watch(t *testing.T, want string) io.Reader {
	t.Helper()
	got, took, err := w.get(t, "https://10.96.0.1/api/v1/services?watch=true")
	require.NoError(t, err)
	require.Equal(t, want, got.from)
	require.Less(t, took, 4*time.Second, "apisync blames a request that has no connection by then")
	return got
}

func (w *world) fail(t *testing.T) (time.Duration, error) {
	_, took, err := w.get(t, "https://10.96.0.1/api/v1/services")
	time.Sleep(5 * time.Second)
	return took, err
}

func TestHealthyServerSeesNothingExtra(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: works, first: works}, func(t *testing.T, w *world) {
		w.watch(t, usual)
		time.Sleep(time.Hour)
		require.Zero(t, w.handshakes)
	})
}

func TestBlackHoleAndBack(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: drops, first: impostor, second: works, "192.0.2.3:6443": drops}, func(t *testing.T, w *world) {
		watch := w.watch(t, second)
		list, _, err := w.get(t, "https://10.96.0.1/api/v1/services")
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.Equal(t, second, w.Status().Via)
		require.ErrorIs(t, w.Status().UsualErr, context.DeadlineExceeded)

		w.set(usual, works)
		began := time.Now()
		_, err = io.ReadAll(watch)
		require.NoError(t, err, "a watch ends as it does at its timeout")
		require.Less(t, time.Since(began), 20*time.Second)
		_, err = io.ReadAll(list)
		require.Error(t, err, "half a list must not pass for a whole one")
		w.watch(t, usual)
		require.Empty(t, w.Status().Via)
		require.NoError(t, w.Status().UsualErr)
	})
}

func TestErrorsComeAsOnStock(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: refuses, first: drops, second: impostor}, func(t *testing.T, w *world) {
		took, err := w.fail(t)
		require.Zero(t, took)
		require.Equal(t, syscall.ECONNREFUSED, err)
		require.Equal(t, []Failure{{first, context.DeadlineExceeded}, {second, errImpostor}}, w.Status().Failures)

		w.set(first, works)
		_, err = w.fail(t)
		require.Error(t, err)
		w.watch(t, first)
	})
}

func TestNoDetourOnAGuess(t *testing.T) {
	for name, meets := range map[string]func() (atUsual, atOther behaviour){
		"slow, but not broken":   func() (behaviour, behaviour) { return after(2500*time.Millisecond, nil), works },
		"slow, and nothing else": func() (behaviour, behaviour) { return after(3500*time.Millisecond, nil), refuses },
		"starting, and the other address answers first": func() (behaviour, behaviour) {
			ready := time.Now().Add(2 * time.Second)
			return func(ctx context.Context) error { return after(max(0, time.Until(ready))+time.Millisecond, nil)(ctx) },
				func(ctx context.Context) error { return after(time.Until(ready), nil)(ctx) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, map[string]behaviour{first: nil}, func(t *testing.T, w *world) {
				w.addresses[usual], w.addresses[first] = meets()
				w.watch(t, usual)
				time.Sleep(5 * time.Second)
				require.Empty(t, w.Status().Via)
			})
		})
	}
}

func TestDetourThatDies(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: drops, first: works, second: refuses}, func(t *testing.T, w *world) {
		w.watch(t, first)
		w.set(first, drops)
		w.set(second, works)
		w.watch(t, second)

		w.set(second, refuses)
		_, err := w.fail(t)
		require.Error(t, err)
		require.Empty(t, w.Status().Via)
		require.Error(t, w.Status().UsualErr, "this is no recovery")
		w.set(usual, works)
		w.watch(t, usual)
		require.NoError(t, w.Status().UsualErr)
	})
}

func TestRedirectTakesNoDetour(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: refuses, first: works}, func(t *testing.T, w *world) {
		_, _ = w.fail(t)
		w.watch(t, first)
		for _, url := range []string{"http://10.96.0.1:443/", "https://192.0.2.99/"} {
			_, _, err := w.get(t, url)
			require.Equal(t, syscall.ECONNREFUSED, err, url)
		}
	})
}

func TestRequestWithABodyIsNotSentTwice(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: drops, first: works}, func(t *testing.T, w *world) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://10.96.0.1/events", strings.NewReader("x"))
		require.NoError(t, err)
		response, err := w.Wrap(server{w, usual}).RoundTrip(request)
		if err == nil {
			response.Body.Close()
		}
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestReloadKeepsWhatWasLearned(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: drops}, func(t *testing.T, w *world) {
		w.set(first, works)
		w.Learn([]string{first})
		w.Learn(nil)
		w.watch(t, first)

		elsewhere := newRouter(t.Context(), "192.0.2.99:443", nil, fakeNetwork{w})
		elsewhere.Adopt(w.Router)
		require.Empty(t, elsewhere.Status().Others)

		old := w.Router
		w.Router = newRouter(t.Context(), usual, nil, fakeNetwork{w})
		w.Adopt(old)
		w.stop()
		synctest.Wait()
		require.Empty(t, old.Status().Via, "its connections are closed")
		require.Equal(t, first, w.Status().Via)
		w.watch(t, first)
	})
}

func (w *world) answer(address string, status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.statuses[address] = status
}

// keepWatching is client-go: it reopens its watch a second after each end or error.
func (w *world) keepWatching(t *testing.T) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://10.96.0.1/api/v1/services?watch=true", nil)
	require.NoError(t, err)
	go func() {
		for t.Context().Err() == nil {
			if response, err := w.Wrap(server{w, usual}).RoundTrip(request); err == nil {
				if response.StatusCode == http.StatusOK {
					_, _ = io.ReadAll(response.Body)
				}
				response.Body.Close()
			}
			_ = after(time.Second, nil)(t.Context())
		}
	}()
}

// moves counts the changes of address.
func (w *world) moves(during time.Duration) (count int) {
	for via, end := w.Status().Via, time.Now().Add(during); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if now := w.Status().Via; now != via {
			via, count = now, count+1
		}
	}
	return count
}

func TestListedAddressIsPreferred(t *testing.T) {
	for want, atListed := range map[string]behaviour{second: after(500*time.Millisecond, nil), first: refuses} {
		inWorld(t, map[string]behaviour{usual: refuses, first: works}, func(t *testing.T, w *world) {
			w.set(second, atListed)
			w.Learn([]string{second})
			_, _ = w.fail(t)
			w.watch(t, want)
		})
	}
}

func TestServerThatKeepsFailingIsLeft(t *testing.T) {
	for status, want := range map[int]string{503: second, 500: second, 401: second, hangs: second, 429: first, 403: first, 200: first} {
		inWorld(t, map[string]behaviour{usual: drops, first: works, second: after(time.Second, nil)}, func(t *testing.T, w *world) {
			w.answer(first, status)
			w.keepWatching(t)
			time.Sleep(5 * time.Second)
			require.Equal(t, first, w.Status().Via)
			time.Sleep(20 * time.Second)
			require.Equal(t, want, w.Status().Via, status)
			require.Zero(t, w.moves(time.Hour))
		})
	}
}

func TestServersThatAllFailAreNotPassedRound(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: drops, first: works, second: after(time.Second, nil)}, func(t *testing.T, w *world) {
		w.answer(first, 503)
		w.answer(second, 503)
		w.keepWatching(t)
		require.LessOrEqual(t, w.moves(10*time.Minute), 7)

		other := map[string]string{first: second, second: first}[w.Status().Via]
		w.answer(other, 200)
		time.Sleep(3 * time.Minute)
		require.Equal(t, other, w.Status().Via, "one that has recovered is found")
	})
}

func TestErrorsAtTheUsualAddressStartNoDetour(t *testing.T) {
	inWorld(t, map[string]behaviour{usual: works, first: works}, func(t *testing.T, w *world) {
		w.answer(usual, 503)
		w.keepWatching(t)
		require.Zero(t, w.moves(time.Hour))
		require.Zero(t, w.handshakes)
	})
}

func TestUsualAddressThatComesAndGoes(t *testing.T) {
	for up, most := range map[time.Duration]int{7 * time.Second: 1, 45 * time.Second: 7} {
		inWorld(t, map[string]behaviour{usual: refuses, first: works}, func(t *testing.T, w *world) {
			moves := 0
			for range 30 {
				w.set(usual, refuses)
				_, _, _ = w.get(t, "https://10.96.0.1/api/v1/services?watch=true")
				moves += w.moves(15 * time.Second)
				w.set(usual, works)
				moves += w.moves(up)
			}
			require.LessOrEqual(t, moves, most, up)
			time.Sleep(3 * time.Minute)
			require.Empty(t, w.Status().Via)

			time.Sleep(time.Hour)
			w.set(usual, refuses)
			_, _ = w.fail(t)
			w.watch(t, first)
			w.set(usual, works)
			time.Sleep(16 * time.Second)
			require.Empty(t, w.Status().Via, "the flapping is forgotten")
		})
	}
}

func TestPanicEndsOnlyTheTry(t *testing.T) {
	panics := func(context.Context) error { panic("a bug") }
	inWorld(t, map[string]behaviour{usual: refuses, first: panics, second: after(time.Second, nil)}, func(t *testing.T, w *world) {
		_, _ = w.fail(t)
		w.watch(t, second)
		w.set(usual, panics)
		time.Sleep(time.Minute)
		w.set(usual, works)
		time.Sleep(2 * time.Minute)
		w.watch(t, usual)
	})
}
