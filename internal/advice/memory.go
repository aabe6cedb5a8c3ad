package advice

// What a replica takes, from the table in docs/performance.md. The peak is while it lists again, with the old data still held.
const (
	baseMiB                          = 70
	leastLimitMiB                    = 170   // kubeadm's, which also leaves room for queries that wait
	steadyPerService, peakPerService = 3, 10 // KiB
	steadyPerEndpoint                = 0.3
	peakPerEndpoint                  = 1.5
)

// MemoryMiB returns a request and a limit for a replica in a cluster of this size, in steps of 10 MiB.
func MemoryMiB(services, endpoints int) (request, limit int) {
	mib := func(perService, perEndpoint float64) int {
		return int(perService*float64(services)+perEndpoint*float64(endpoints)) / 1024 / 10 * 10
	}
	return baseMiB + mib(steadyPerService, steadyPerEndpoint), leastLimitMiB + mib(peakPerService, peakPerEndpoint)
}
