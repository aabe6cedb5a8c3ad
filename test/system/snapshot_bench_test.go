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
		for _, size := range []struct{ services, endpoints int }{{1000, 10_000}, {10_000, 145_000}} {
			api.addServices(services, size.services, (size.endpoints-endpoints)/(size.services-services))
			services, endpoints = size.services, size.endpoints

			const stock, without, saving, restarted = 0, 1, 2, 3
			names := []string{"stock", "no snapshot", "saving", "restarted"}
			// With no wait at start, the time to the first answer is that of the load.
			const body = "kubernetes cluster.local {\nstartup_timeout 1ms\n}\nloop"
			all := make([]replica, len(names))
			for i := range all {
				s := h.NewServer(t)
				if s.Env = env; i == stock {
					s.Binary = h.Stock(t)
				} else if i >= saving {
					s.Env = append([]string{"LOOPGUARD_SNAPSHOT=" + s.Dir}, env...)
				}
				all[i] = replica{Server: s.Serve(body), t: t}
			}
			catchUp := func(name string) (took [4]float64) {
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
			var share [4]float64
			for i, r := range all {
				share[i] = cpuMicroseconds(t, r.Server)
			}
			api.churn(services, churning)
			for i, r := range all {
				share[i] = 100 * (cpuMicroseconds(t, r.Server) - share[i]) / float64(churning.Microseconds())
			}

			api.Stop()
			r := all[restarted]
			r.Stop()
			began := time.Now()
			r.Launch(r.Block(".", body))
			r.awaitService("kubernetes", "10.96.0.1", h.Patience)
			loaded := time.Since(began)
			file, err := os.Stat(r.Dir + "/kubernetes.cluster.local.json.gz")
			require.NoError(t, err)
			holding, _ := ownMiB(t, r.Server)
			t.Logf("%d Services, %d endpoints: a file of %d KiB, and the first answer %.2f s after a start, with %d MiB", services, endpoints, file.Size()>>10, loaded.Seconds(), holding)

			time.Sleep(time.Minute) // client-go's backoff reaches its limit
			api.Start()
			took := catchUp(fmt.Sprint("after-", services))
			api.churn(services, time.Minute)
			_, stockPeak := ownMiB(t, all[stock].Server)
			for i, r := range all {
				_, peak := ownMiB(t, r.Server)
				t.Logf("%12s: %.2f%% of a core under churn (%+.2f beside no snapshot), caught up %.1f s after the API was ready, peak %d MiB (%.2f of stock)",
					names[i], share[i], share[i]-share[without], took[i], peak, float64(peak)/float64(stockPeak))
				r.Stop()
			}
		}
	})
}
