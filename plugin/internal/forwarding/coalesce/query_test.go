package coalesce

import (
	"context"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

func always(f fate) *model {
	return &model{upstreams: 1, readTimeout: 2 * time.Second, fate: func(*dns.Msg, int, int) fate { return f }}
}

func TestQueryMovesToANewRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, old, began := NewGroup(0, true), always(lost), time.Now()
		q := g.Admit(t.Context(), overUDP, query(1, "a.", 0))
		q.Join(old, false)
		_, done := q.Wait(time.Second)
		require.False(t, done)
		require.Equal(t, []string{"0"}, q.SentTo())

		time.AfterFunc(time.Millisecond, g.Interrupt)
		_, done = q.Wait(time.Hour)
		require.False(t, done)
		q.Join(always(fate{delay: time.Millisecond}), false)
		result, _ := q.Wait(time.Hour)
		require.True(t, result.Answered())
		require.Equal(t, 1002*time.Millisecond, time.Since(began))
		q.Close()

		old.running.Wait()
		require.Equal(t, 1, old.sends, "nobody waits for a retry")
	})
}

func TestReturnedCopyIsNeverSent(t *testing.T) {
	for upstreamTakes, answered := range map[time.Duration]bool{returnGrace / 2: true, time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			g, m, began := NewGroup(0, true), always(fate{delay: upstreamTakes}), time.Now()
			go ask(g, m, overUDP, query(1, "a.", 0))
			synctest.Wait()
			q := g.Admit(t.Context(), overUDP, query(2, "A.", 0))
			require.True(t, q.IsCopy)
			q.Join(m, true)
			result, _ := q.Wait(time.Hour)
			require.Equal(t, answered, result.Answered())
			require.Equal(t, answered, q.Shared)
			if !answered {
				require.ErrorIs(t, result.Err, ErrReturned)
			}
			require.LessOrEqual(t, time.Since(began), returnGrace)
			q.Close()
			m.running.Wait()
			require.Equal(t, 1, m.sends)
		})
	}
}

func TestQueryAfterTheAnswerIsNoCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup(0, true)
		first := g.Admit(t.Context(), overUDP, query(1, "a.", 0))
		first.Join(always(fate{}), false)
		first.Wait(time.Hour)
		require.False(t, g.Admit(t.Context(), overUDP, query(2, "a.", 0)).IsCopy, "though the first is still being written to its client")
	})
}

func TestClientThatLeavesTakesNobodysAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, m := NewGroup(0, true), always(fate{delay: time.Second})
		ctx, leave := context.WithCancel(t.Context())
		for id := range promptAttempts {
			go func() {
				q := g.Admit(ctx, overUDP, query(id, "a.", 0))
				defer q.Close()
				q.Join(m, false)
				q.Wait(time.Hour)
			}()
		}
		synctest.Wait()
		time.AfterFunc(time.Millisecond, leave)
		require.True(t, ask(g, m, overUDP, query(9, "a.", 0)).Answered())
		m.running.Wait()
		require.Equal(t, promptAttempts, m.sends)
	})
}

// proxied is an address as the proxyproto plugin gives it.
type proxied struct{ net.Addr }

func (p proxied) Unwrap() net.Addr { return p.Addr }

func TestTCPClientBehindAProxyCountsAsTCP(t *testing.T) {
	r := query(1, "a.", 0)
	require.Equal(t, variantOf(overTCP, r), variantOf(client{addr: proxied{overTCP.addr}}, r))
	require.NotEqual(t, variantOf(overTCP, r), variantOf(overUDP, r))
}

func TestMemoryOfFailuresIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, m := NewGroup(0, true), always(fate{time.Millisecond, dns.RcodeServerFailure})
		for i := range maxRemembered + 10 {
			go ask(g, m, overUDP, query(1, fmt.Sprint(i, "."), 0))
			ask(g, m, overUDP, query(2, fmt.Sprint(i, "."), 0))
		}
		synctest.Wait()
		require.Len(t, g.failed, 10)
	})
}
