// Package probe is what goes over the wire: the names of probes, and the replies to them.
package probe

import (
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/dnsname"
)

// The first label is "lg", 32 digits of nonce, "-", 3 of hops, 4 of tag and 1 of flags, all in hex.
// Replicas of different releases must understand each other, so this layout is fixed.
const (
	prefix      = "lg"
	dashAt      = len(prefix) + 2*len(Nonce{})
	labelLength = dashAt + 1 + 8
	maxWireName = 255

	// MaxHops ends the walk of a probe that never finds its sender, well before the count's three digits run out.
	MaxHops = 1000
	// Window is how long a probe may take to come back. A slower loop is of no use to a client either way.
	Window = 3 * time.Second
)

// Nonce identifies a probe.
type Nonce [16]byte

// Tag is a short hash of an upstream. It lets a replica see that it has the same one.
type Tag uint16

// TagOf returns the tag of an upstream's spec.
func TagOf(spec string) Tag { return Tag(crc32.ChecksumIEEE([]byte(spec))) }

// Name is a probe's query name. Everything is in the name because nothing else survives a middle box.
type Name struct {
	Nonce          Nonce
	Hops           int  // relays by other guards; each makes a new name, which defeats caches
	Upstream       Tag  // the one under test
	HasAlternative bool // the sender can do without that upstream
	Zone           string
}

// DeepestZone returns name, or its nearest ancestor that leaves room for a probe's label.
func DeepestZone(name string) string {
	var wire [maxWireName + 1]byte
	for name != "." {
		if length, err := dns.PackDomainName(name, wire[:], 0, nil, false); err == nil && length+1+labelLength <= maxWireName {
			break
		}
		name = dnsname.Parent(name)
	}
	return strings.ToLower(name)
}

func (n Name) String() string {
	flags := 0
	if n.HasAlternative {
		flags = 1
	}
	parent := n.Zone
	if parent == "." {
		parent = n.topLevel()
	}
	return fmt.Sprintf("%s%x-%03x%04x%x.%s", prefix, n.Nonce[:], n.Hops, uint16(n.Upstream), flags, parent)
}

// topLevel stands for the root, because dnsmasq and systemd-resolved may keep single-label names to themselves.
func (n Name) topLevel() string { return fmt.Sprintf("%s%x.", prefix, n.Nonce[:4]) }

// Parse recognises a probe's name in any letter case. It rejects other names without allocating.
func Parse(qname string) (Name, bool) {
	if len(qname) < labelLength+2 || qname[labelLength] != '.' || qname[dashAt] != '-' || !strings.EqualFold(qname[:len(prefix)], prefix) {
		return Name{}, false
	}
	var name Name
	if _, err := hex.Decode(name.Nonce[:], []byte(qname[len(prefix):dashAt])); err != nil {
		return Name{}, false
	}
	fields, err := strconv.ParseUint(qname[dashAt+1:labelLength], 16, 32)
	if err != nil {
		return Name{}, false
	}
	name.Hops, name.Upstream, name.HasAlternative = int(fields>>20), Tag(fields>>4), fields&1 == 1
	if name.Zone = strings.ToLower(qname[labelLength+1:]); name.Zone == name.topLevel() {
		name.Zone = "."
	}
	return name, true
}
