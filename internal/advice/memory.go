package advice

// What a replica takes, from the table in docs/performance.md. The peak is while it lists again, with the old data still held.
const (
	leastRequestMiB, leastLimitMiB = 70, 170 // kubeadm's, which leave room for the binary, the cache and queries that wait

	// In KiB.
	syncedPerService, syncedPerEndpoint = 5, 0.8
	peakPerService, peakPerEndpoint     = 10, 1.5
)

// MemoryMiB returns a request and a limit for a replica in a cluster of this size, in steps of 10 MiB.
func MemoryMiB(services, endpoints int) (request, limit int) {
	mib := func(perService, perEndpoint float64) int {
		return int(perService*float64(services)+perEndpoint*float64(endpoints)) / 1024 / 10 * 10
	}
	return leastRequestMiB + mib(syncedPerService, syncedPerEndpoint), leastLimitMiB + mib(peakPerService, peakPerEndpoint)
}
