package health

// In tenths of a resend.
const (
	firstTenths, mostTenths = 100, 1000
	// keptTenths are not for a query's second resend, nor twice as many for its third: a few slow names must not use up all.
	keptTenths = 80
)

// Budget keeps the resends that are of no use to a tenth of an upstream's queries. It is gRPC's scheme for retries.
type Budget struct{ tenths int }

// earn is a query that is no resend.
func (b *Budget) earn() { b.tenths = min(b.tenths+1, mostTenths) }

// Spend reports whether a query that has had so many resends may have another.
func (b *Budget) Spend(resends int) bool {
	if b.tenths < 10+resends*keptTenths {
		return false
	}
	b.tenths -= 10
	return true
}

// Refund is a resend that has been answered first.
func (b *Budget) Refund() { b.tenths = min(b.tenths+10, mostTenths) }
