// Package iproute reads and writes the syntax of ip(8): its dumps, as text or JSON, and its commands.
package iproute

import (
	"errors"

	"github.com/med/med/internal/routing"
)

// IsCommand says whether text begins as a command that ParseUpdate reads: with "ip", an option
// such as -6, or one of ip's objects (route, rule, address, nexthop, neigh, link).
func IsCommand(text string) bool { return false }

// ParseUpdate reads what ip takes as a command, such as "route replace 198.51.100.0/24 via
// 192.0.2.9" or "ip -6 rule del pref 10". The update is Typed: see [routing.Dump.Resolve].
func ParseUpdate(text string) (routing.Update, error) { return routing.Update{}, errors.ErrUnsupported }

// FormatUpdate writes an update on one line, as ip takes it, without the word "ip".
func FormatUpdate(u routing.Update) string { return "" }

// FormatRoute writes a route as "ip route show table all" does. Each hop of a multipath route has
// a line of its own, which begins with a tab. There is no final newline.
func FormatRoute(r routing.Route) string { return "" }

// FormatRouteLine is FormatRoute on one line.
func FormatRouteLine(r routing.Route) string { return "" }

// FormatRule writes a rule as "ip rule" does.
func FormatRule(r routing.Rule) string { return "" }

// FormatNexthop writes a nexthop object as "ip nexthop" does.
func FormatNexthop(n routing.Nexthop) string { return "" }
