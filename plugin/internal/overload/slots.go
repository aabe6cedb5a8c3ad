package overload

import "net/netip"

// Slots are those of one max_concurrent, and a reserve of a quarter as many. They are not safe for concurrent use.
//
// The reserve is counted apart, so whoever would get a slot without it still does. It takes a query whose client and
// whose domain each hold fewer slots than it has free. So those who have filled the limit get none of it, and a
// crowd that fills the reserve too leaves the last of it to those who hold nothing.
type Slots struct {
	limit, taken, reserved int

	// Holders are known only for the slots that were taken while over half were in use, which spares the usual query the work.
	known    int
	clients  map[netip.Addr]float64
	domains  map[string]float64
	shortage Shortage
}

// Slot is one that has been taken.
type Slot struct {
	holder   *holder // nil if not known
	Reserved bool
}

type holder struct {
	client netip.Addr
	domain string
}

// NewSlots returns slots for a limit, which is 0 for none.
func NewSlots(limit int) *Slots {
	return &Slots{limit: limit, clients: map[netip.Addr]float64{}, domains: map[string]float64{}}
}

// Limit is 0 if there is none.
func (s *Slots) Limit() int { return s.limit }

// Full reports whether only the reserve is left.
func (s *Slots) Full() bool { return s.limit > 0 && s.taken >= s.limit }

// Roomy reports whether half of the slots are free.
func (s *Slots) Roomy() bool { return s.limit == 0 || s.taken <= s.limit/2 }

// Take gives a query a slot, or refuses it. A hopeless one gets none of the reserve, where it would only wait for its failure.
func (s *Slots) Take(client netip.Addr, name string, hopeless func() bool) (Slot, bool) {
	if s.Roomy() {
		return s.hold(Slot{}), true
	}
	h := holder{client, domainOf(name)}
	if !s.Full() {
		return s.hold(Slot{holder: new(h)}), true
	}
	noHope := hopeless()
	if free := s.limit/4 - s.reserved; max(s.clients[h.client], s.domains[h.domain]) < float64(free) && !noHope {
		return s.hold(Slot{holder: new(h), Reserved: true}), true
	}
	if s.shortage.Lost++; s.shortage.Lost == 1 {
		s.shortage.Clients, s.shortage.Domains = heaviest(s.clients, float64(s.known), 0), heaviest(s.domains, float64(s.known), 0)
	}
	s.shortage.Hopeless = noHope
	return Slot{}, false
}

// Another returns what a further slot of the same holder is, which is never one of the reserve.
func (s Slot) Another() Slot { return Slot{holder: s.holder} }

// TakeAnother gives the holder of a slot one more. It must not be called while the slots are Full.
func (s *Slots) TakeAnother(first Slot) { s.hold(first.Another()) }

func (s *Slots) hold(slot Slot) Slot {
	s.count(slot, 1)
	return slot
}

// Free gives a slot back.
func (s *Slots) Free(slot Slot) { s.count(slot, -1) }

func (s *Slots) count(slot Slot, change int) {
	if slot.Reserved {
		s.reserved += change
	} else {
		s.taken += change
	}
	if h := slot.holder; h != nil {
		s.known += change
		adjust(s.clients, h.client, change)
		adjust(s.domains, h.domain, change)
	}
}

func adjust[K comparable](held map[K]float64, key K, change int) {
	if held[key] += float64(change); held[key] == 0 {
		delete(held, key)
	}
}

// Shortage returns the refusals since the last call.
func (s *Slots) Shortage() (shortage Shortage) {
	shortage, s.shortage = s.shortage, Shortage{}
	return shortage
}
