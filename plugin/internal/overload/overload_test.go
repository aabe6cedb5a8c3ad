package overload

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func client(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func keys[K comparable](heavy []Heavy[K]) (all []K) {
	for _, h := range heavy {
		all = append(all, h.Key)
	}
	return all
}

func TestDomainOf(t *testing.T) {
	for name, domain := range map[string]string{
		".": ".", "com.": "com.", "printer.": "printer.", "co.uk.": "co.uk.",
		"a.b.Example.COM.":                    "example.com.",
		"www.example.co.uk.":                  "example.co.uk.",
		"a.lame.example.":                     "lame.example.",
		"web.shop.svc.cluster.local.":         "cluster.local.",
		"bucket.s3.eu-west-1.amazonaws.com.":  "amazonaws.com.",
		"x.ec2-1.eu.compute.amazonaws.com.":   "amazonaws.com.",
		"someone.github.io.":                  "github.io.",
		"4.3.2.10.in-addr.arpa.":              "10.in-addr.arpa.",
		`a.b\.c.example.`:                     `b\.c.example.`,
		"example.org.default.svc.corp.cloud.": "corp.cloud.",
		"192.0.2.1.":                          "2.1.",
	} {
		require.Equal(t, domain, domainOf(name), name)
	}
}

func TestTallyAgainstExactCounts(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		zipf, exact := rand.NewZipf(random, 1.01+random.Float64()/4, 1, 1e9), map[uint64]float64{}
		var counted tally[uint64]
		for range 20000 {
			key, weight := zipf.Uint64(), float64(1+random.IntN(8))
			exact[key] += weight
			counted.add(key, weight)
			require.Less(t, len(counted.counts), 2*tracked)
		}
		require.Greater(t, len(exact), 2*tracked)
		for key, count := range exact {
			require.True(t, counted.counts[key] <= count && counted.counts[key] >= count-counted.total/tracked, "%v for %v", counted.counts[key], count)
		}
	}
}

func hopeful() bool { return false }

func TestReserveIsForLightClientsAndDomains(t *testing.T) {
	for name, c := range map[string]struct {
		clients, domains int
		named            string
		reserved         int
	}{
		"one client, one domain": {1, 1, "[10.0.0.0] [dead0.example.]", 0},
		"a crawler":              {1, 5000, "[10.0.0.0] []", 0},
		"a whole Deployment":     {200, 1, "[] [dead0.example.]", 0},
		"many crawlers":          {200, 5000, "[] []", 247},
	} {
		t.Run(name, func(t *testing.T) {
			slots := NewSlots(1000)
			for i := range 5000 {
				slots.Take(client(i%c.clients), fmt.Sprintf("host%d.dead%d.example.", i, i%c.domains), hopeful)
			}
			shortage := slots.Shortage()
			require.Equal(t, 4000-c.reserved, shortage.Lost)
			require.Equal(t, c.named, fmt.Sprint(keys(shortage.Clients), keys(shortage.Domains)))
			require.Zero(t, slots.Shortage())

			_, taken := slots.Take(client(9999), "example.org.", func() bool { return true })
			require.False(t, taken, "it would only wait for its failure")
			require.True(t, slots.Shortage().Hopeless)
			slot, taken := slots.Take(client(9999), "example.org.", hopeful)
			require.True(t, taken && slot.Reserved)
		})
	}
}

func TestSlotsServeWhomStockWould(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit := 1 + random.IntN(60)
		slots, stock := NewSlots(limit), 0
		var held []Slot
		for range 3000 {
			if i := random.IntN(3 * limit); i < len(held) {
				if slots.Free(held[i]); !held[i].Reserved {
					stock--
				}
				held = append(held[:i], held[i+1:]...)
				continue
			}
			slot, taken := slots.Take(client(random.IntN(99)), fmt.Sprintf("d%d.example.", random.IntN(99)), hopeful)
			if require.Equal(t, stock < limit, taken && !slot.Reserved); stock < limit {
				stock++
			}
			if taken {
				held = append(held, slot)
			}
			require.LessOrEqual(t, len(held), limit+limit/4)
		}
		for _, slot := range held {
			slots.Free(slot)
		}
		slots.Shortage()
		require.Equal(t, NewSlots(limit), slots, "nothing is left")
	}
}
