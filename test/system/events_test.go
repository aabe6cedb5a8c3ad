//go:build linux && system

package system

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	h "github.com/loopguard/loopguard/test/harness"
)

// podToken makes a pod that never runs, and returns its UID and the token that a kubelet would give it.
func (a *apiServer) podToken(account string) (uid, token string) {
	pod, err := a.CoreV1().Pods("default").Create(a.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: account},
		Spec: corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "dns", Image: "dns"}}}}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	issued, err := a.CoreV1().ServiceAccounts("default").CreateToken(a.t.Context(), account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", Name: pod.Name}}}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	return string(pod.UID), issued.Status.Token
}

func (a *apiServer) eventsOf(uid string) (events []string) {
	list, err := a.CoreV1().Events("default").List(a.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + uid})
	require.NoError(a.t, err)
	for _, event := range list.Items {
		events = append(events, fmt.Sprint(event.Type, " ", event.Reason, " ", event.Count))
	}
	return events
}

func TestEvents(t *testing.T) {
	isolated(t, func(t *testing.T) {
		upstreams(t)
		api := startAPIServer(t)
		start := func(token string, f *front, env ...string) (s *h.Server, setUpstream func(string)) {
			s = serverAt(t, "127.0.0.10")
			s.Env = slices.Concat(api.enterPod(token), []string{"KUBERNETES_SERVICE_PORT=" + f.port(), "LOOPGUARD_FALLBACK=" + fallbackIP}, env)
			setUpstream = func(ip string) { h.WriteFile(t, s.Dir, "resolv.conf", "nameserver "+ip+"\n") }
			setUpstream("127.0.0.10")
			s.Serve("kubernetes cluster.local\nloop\nforward . resolv.conf")
			s.AwaitLine("code=forwarding-loop")
			require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"))
			return s, setUpstream
		}

		api.account("denied", coreRule, sliceRule)
		_, token := api.podToken("denied")
		s, setUpstream := start(token, api.front(t, api.Serving, nil), "LOOPGUARD_EVENTS=true")
		setUpstream(primaryIP)
		s.AwaitLine("state=ended")
		time.Sleep(time.Second)
		require.Len(t, s.Lines("(?i)event"), 1)
		s.AwaitLine(`WARNING.*forbidden.*create and patch events in the namespace "default".* code=events`)
		s.Stop()

		api.account("allowed", coreRule, sliceRule, rule("", "create patch", "events"))
		uid, token := api.podToken("allowed")
		var story []string
		tells := func(next ...string) {
			t.Helper()
			story = append(story, next...)
			require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, story, api.eventsOf(uid)) }, 2*time.Minute, 200*time.Millisecond)
		}
		f := api.front(t, api.Serving, nil)
		s, _ = start(token, f)
		time.Sleep(time.Second)
		tells() // off by default
		s.Stop()

		s, setUpstream = start(token, f, "LOOPGUARD_EVENTS=true")
		tells("Warning ForwardingLoop 1")
		setUpstream("127.0.1.200")
		tells("Normal ForwardingLoopEnded 1")
		require.Equal(t, h.ServFail, h.Ask(s.Addr, "example.org"))
		tells("Warning UpstreamDown 1")
		setUpstream(primaryIP)
		tells("Normal UpstreamDownEnded 1")

		var asked atomic.Int32
		h.MockAt(t, middle+":53", h.If(func(q dns.Question) bool { return h.FromClient(q) && asked.Add(1)%10 == 0 }, h.Drop, h.AnswerAs(h.Primary)))
		setUpstream(middle)
		stop := h.Stream(20*time.Millisecond, func() h.Who { return h.Ask(s.Addr, "example.org") })
		tells("Warning UpstreamLossy 1")
		stop()
		setUpstream(primaryIP)
		tells("Normal UpstreamLossyEnded 1")

		f.status.Store(http.StatusServiceUnavailable)
		f.endWatches()
		s.AwaitLine("code=api-sync state=stale")
		setUpstream("127.0.0.10")
		s.AwaitMetric(1, "fallback_active")
		require.Equal(t, h.Fallback, h.Ask(s.Addr, "example.org"), "while Events wait")
		s.AwaitLine("code=events")
		f.status.Store(0)
		story[0] = "Warning ForwardingLoop 2"
		tells("Warning APIOutOfSync 1", "Normal APISynced 1")
		require.Len(t, s.Lines("(?i)event"), 1)

		require.NoError(t, f.server.Close())
		tells("Warning APIFallback 1")
	})
}
