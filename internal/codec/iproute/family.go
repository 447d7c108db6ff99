package iproute

import "net/netip"

// A Family is the version of IP that a dump or a command is known to be about.
type Family uint8

// The families. With AnyFamily, the text itself has to show which.
const (
	AnyFamily    Family = 0
	IPv4         Family = 1
	IPv6         Family = 2
	bothFamilies        = IPv4 | IPv6
)

// agree notes the family of an address, if it is valid, and fails if another was noted before.
func (w *words) agree(family *Family, addr netip.Addr) {
	if !addr.IsValid() {
		return
	}
	if addr.Is4() {
		*family |= IPv4
	} else {
		*family |= IPv6
	}
	if *family == bothFamilies {
		w.failf("%s is of the wrong family: IPv4 and IPv6 cannot be mixed here", addr)
	}
}

// rulePrefix takes a rule's "from" or "to". One that selects everything still shows the family.
func (w *words) rulePrefix(family *Family) netip.Prefix {
	prefix := w.prefix()
	w.agree(family, prefix.Addr())
	if prefix.Bits() == 0 {
		return netip.Prefix{}
	}
	return prefix
}
