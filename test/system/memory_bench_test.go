//go:build linux && system && bench

package system

import (
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/advice"
	h "github.com/loopguard/loopguard/test/harness"
)

// addServices makes headless ones, which need no address, each with a slice like the controller's.
func (a *apiServer) addServices(from, to, endpointsEach int) {
	const workers = 16
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for i := from + worker; i < to; i += workers {
				name := fmt.Sprintf("application-%05d", i)
				labels := map[string]string{discoveryv1.LabelServiceName: name, "app.kubernetes.io/name": name, "app.kubernetes.io/instance": name}
				meta := metav1.ObjectMeta{Name: name, Labels: labels}
				_, err := a.CoreV1().Services("default").Create(a.t.Context(), &corev1.Service{ObjectMeta: meta,
					Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Name: "http", Port: 80}}}}, metav1.CreateOptions{})
				assert.NoError(a.t, err)
				slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(80))}}}
				for j := range endpointsEach {
					slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
						Addresses: []string{fmt.Sprintf("10.%d.%d.%d", 100+j, i/250, 1+i%250)}, NodeName: new(fmt.Sprintf("worker-node-%04d", j)), Zone: new("zone-a"),
						Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
						TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: "default", Name: fmt.Sprintf("%s-7d9c6b5f4d-%05d", name, j), UID: "3f2b8c1e-5a47-4d09-9e63-1b7c0a8d2e54"},
					})
				}
				_, err = a.DiscoveryV1().EndpointSlices("default").Create(a.t.Context(), slice, metav1.CreateOptions{})
				assert.NoError(a.t, err)
			}
		})
	}
	all.Wait()
}

// ownMiB leaves out the binary's pages, which the kernel can drop. Of the peak, that is as near as /proc tells.
func ownMiB(t *testing.T, s *h.Server) (now, peak int) {
	status := readFile(t, fmt.Sprintf("/proc/%d/status", s.Pid))
	field := func(name string) int {
		kib, err := strconv.Atoi(regexp.MustCompile(name + `:\s+(\d+)`).FindStringSubmatch(status)[1])
		require.NoError(t, err)
		return kib >> 10
	}
	return field("RssAnon"), field("VmHWM") - field("RssFile")
}

func TestBenchMemory(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		env, services, endpoints := api.enterPod(api.account("coredns", coreRule, sliceRule)), 0, 0
		for _, size := range []struct{ services, endpoints int }{{100, 1000}, {1000, 10_000}, {5000, 18_000}, {6000, 68_000}, {10_000, 148_000}} {
			api.addServices(services, size.services, (size.endpoints-endpoints)/(size.services-services))
			services, endpoints = size.services, size.endpoints
			request, limit := advice.MemoryMiB(services, endpoints)

			var all []replica
			for i, binary := range []string{h.Stock(t), h.Ours(t), h.Ours(t)} {
				s := h.NewServer(t)
				if s.Binary, s.Env = binary, env; i == 2 {
					s.Env = append([]string{fmt.Sprintf("GOMEMLIMIT=%dMiB", limit*9/10)}, env...)
				}
				all = append(all, replica{Server: s.Serve("kubernetes cluster.local\nloop"), t: t})
			}
			catchUp := func(name string) {
				ip := api.addService(name)
				for _, r := range all {
					r.awaitService(name, ip, 3*time.Minute)
				}
				time.Sleep(15 * time.Second) // the other resources have lists of their own
			}
			catchUp(fmt.Sprint("before-", services))
			var synced [3]int
			for i, r := range all {
				synced[i], _ = ownMiB(t, r.Server)
			}
			api.Stop()
			api.Start()
			catchUp(fmt.Sprint("after-", services))
			all[1].awaitState("synced", 3*time.Minute)
			time.Sleep(20 * time.Second)

			var peak [3]int
			for i, r := range all {
				_, peak[i] = ownMiB(t, r.Server)
				r.Stop()
			}
			t.Logf("%6d Services, %6d endpoints: synced %3d MiB (%.2f of stock), peak %3d MiB (%.2f of stock); with request %d and limit %d: %d and %d MiB",
				services, endpoints, synced[1], float64(synced[1])/float64(synced[0]), peak[1], float64(peak[1])/float64(peak[0]), request, limit, synced[2], peak[2])
		}
	})
}
