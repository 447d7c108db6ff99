package ofctl

import (
	"cmp"
	"regexp"
	"strconv"
)

var (
	// portNumbers matches the places where a printed flow or group has ports.
	portNumbers = regexp.MustCompile(`\b(in_port=|output:|watch_port:|port=|enqueue:|resubmit[:(]|members:|slaves:)(\d+(?:,\d+)*)\b`)
	number      = regexp.MustCompile(`\d+`)
	plainName   = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// ReplacePorts replaces the port numbers in a printed flow or group. A port for which replace returns "" stays.
func ReplacePorts(text string, replace func(port uint32) string) string {
	return portNumbers.ReplaceAllStringFunc(text, func(found string) string {
		return number.ReplaceAllStringFunc(found, func(digits string) string {
			port, _ := strconv.ParseUint(digits, 10, 32) // one that is too large is no port's
			return cmp.Or(replace(uint32(port)), digits)
		})
	})
}

// QuotePort writes a port's name as ovs-ofctl does.
func QuotePort(name string) string {
	if _, err := ParsePort(name, nil); name == "" || err != nil && plainName.MatchString(name) {
		return name
	}
	return strconv.Quote(name)
}
