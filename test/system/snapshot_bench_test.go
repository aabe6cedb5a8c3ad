//go:build linux && system && bench

package system

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	h "github.com/loopguard/loopguard/test/harness"
)

// churn moves 20 endpoints a second.
func (a *apiServer) churn(services int, during time.Duration) {
	for i, end := 0, time.Now().Add(during); time.Now().Before(end); i++ {
		patch := fmt.Sprintf(`[{"op": "replace", "path": "/endpoints/0/addresses/0", "value": "10.99.%d.%d"}]`, i/250%250, 1+i%250)
		_, err := a.DiscoveryV1().EndpointSlices("default").Patch(a.t.Context(), fmt.Sprintf("application-%05d", i*7%services), types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(a.t, err)
		time.Sleep(time.Until(end.Add(time.Duration(i+1)*50*time.Millisecond - during)))
	}
}

func TestBenchSnapshot(t *testing.T) {
	h.Isolated(t, func(t *testing.T) {
		api := startAPIServer(t)
		env, services, endpoints := api.enterPod(api.account("coredns", coreRule, sliceRule)), 0, 0
		for _, size := range []struct{ services, endpoints, copies int }{{1000, 10_000, 5}, {10_000, 145_000, 1}} {
			api.addServices(services, size.services, (size.endpoints-endpoints)/(size.services-services))
			services, endpoints = size.services, size.endpoints

			const stock, without, saving, restarted = 0, 1, 2, 3
			names := []string{"stock", "no snapshot", "saving", "restarted"}
			// With no wait at start, the time to the first answer is that of the load.
			const body = "kubernetes cluster.local {\nstartup_timeout 1ms\n}\nloop"
			all := make([]replica, len(names)*size.copies) // the kinds in turn
			for i := range all {
				s := h.NewServer(t)
				if s.Env = env; i%4 == stock {
					s.Binary = h.Stock(t)
				} else if i%4 >= saving {
					s.Env = append([]string{"LOOPGUARD_SNAPSHOT=" + s.Dir}, env...)
				}
				all[i] = replica{Server: s.Serve(body), t: t}
			}
			catchUp := func(name string) []float64 {
				took := make([]float64, len(all))
				var waiting sync.WaitGroup
				began, ip := time.Now(), api.addService(name)
				for i, r := range all {
					waiting.Go(func() { r.awaitService(name, ip, 3*time.Minute); took[i] = time.Since(began).Seconds() })
				}
				waiting.Wait()
				return took
			}
			catchUp(fmt.Sprint("before-", services))
			time.Sleep(15 * time.Second)

			const churning = 2 * time.Minute
			share := make([]float64, len(all))
			for i, r := range all {
				share[i] = cpuMicroseconds(t, r.Server)
			}
			api.churn(services, churning)
			for i, r := range all {
				share[i] = 100 * (cpuMicroseconds(t, r.Server) - share[i]) / float64(churning.Microseconds())
			}

			api.Stop()
			var loads []float64
			for i := restarted; i < len(all); i += 4 {
				r := all[i]
				r.Stop()
				began := time.Now()
				r.Launch(r.Block(".", body))
				r.awaitService("kubernetes", "10.96.0.1", h.Patience)
				loads = append(loads, time.Since(began).Seconds())
			}
			file, err := os.Stat(all[restarted].Dir + "/kubernetes.cluster.local.json.gz")
			require.NoError(t, err)
			t.Logf("%d Services, %d endpoints: a file of %d KiB; seconds from a start to the first answer %s", services, endpoints, file.Size()>>10, spread(loads))

			time.Sleep(time.Minute) // client-go's backoff reaches its limit
			api.Start()
			took := catchUp(fmt.Sprint("after-", services))
			api.churn(services, time.Minute)
			peaks := make([]float64, len(all))
			for i, r := range all {
				_, peak := ownMiB(t, r.Server)
				peaks[i] = float64(peak)
				r.Stop()
			}
			of := func(kind int, values []float64) (some []float64) {
				for i := kind; i < len(values); i += 4 {
					some = append(some, values[i])
				}
				return some
			}
			for kind, name := range names {
				t.Logf("%12s: %% of a core under churn %s, %+.2f beside no snapshot; seconds to catch up %s; peak MiB %s, %.2f of stock",
					name, spread(of(kind, share)), median(of(kind, share))-median(of(without, share)), spread(of(kind, took)),
					spread(of(kind, peaks)), median(of(kind, peaks))/median(of(stock, peaks)))
			}
		}
	})
}
