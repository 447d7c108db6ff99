package faultspec

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/med/med/network"
)

// The limits of a fault.
const (
	smallestShare = 0.001
	slowestRate   = 1000
	longestFault  = network.Duration(7 * 24 * time.Hour)
	longestDelay  = network.Duration(time.Minute)
	longestJitter = network.Duration(2 * time.Second) // netem's is 2^31 ns
	quickestFlap  = network.Duration(100 * time.Millisecond)
	maxInterfaces = 16
	maxAtOnce     = 64
	maxAims       = 256
	maxSteps      = 1000

	sshPort = 22
	dnsPort = 53
)

// ErrNoPlace says that a fault has no interface.
var ErrNoPlace = errors.New("a fault needs an interface: give --iface NAME")

var errNoImpairment = errors.New("the fault does nothing; give it a loss, delay, corrupt, duplicate, reorder, rate, refuse-new, partition, link-down or dns setting above zero")

type objection struct {
	applies bool
	cause   string
}

func firstOf(objections ...objection) error {
	for _, o := range objections {
		if o.applies {
			return errors.New(o.cause)
		}
	}
	return nil
}

// Validate refuses a fault that makes no sense. It looks at nothing but the fault.
func Validate(f *network.Fault) error {
	if _, err := direction(string(f.Direction)); err != nil {
		return fmt.Errorf("direction: %w", err)
	} else if len(f.Interfaces) == 0 {
		return ErrNoPlace
	}
	if err := firstOf(
		objection{len(f.Interfaces) > maxInterfaces && !f.Impairment.Down, fmt.Sprintf("a fault takes at most %d interfaces", maxInterfaces)},
		objection{len(slices.Compact(slices.Sorted(slices.Values(f.Interfaces)))) < len(f.Interfaces), "an interface is named twice"},
		objection{f.For <= 0 || f.For > longestFault, "for: every fault has an end, after more than 0s and at most 168h"},
	); err != nil {
		return err
	}
	if err := validateChoice(f); err != nil {
		return err
	}
	if f.Impairment.Down || f.Impairment.Flap != 0 {
		return validateDown(f)
	}
	return validateImpairment(f.Impairment)
}

func validateDown(f *network.Fault) error {
	i := f.Impairment
	return firstOf(
		objection{i.Flap != 0 && i.Flap < quickestFlap, fmt.Sprintf("flap: a period is at least %s", quickestFlap)},
		objection{!reflect.DeepEqual(i, network.Impairment{Down: true, Flap: i.Flap, Loss: downtime(i)}), "a link that is down takes no other impairment"},
		objection{f.Share != 1 || f.Direction != network.Both || !reflect.DeepEqual(f.Aim, network.Aim{}), "a link is down for all flows in both directions, so it takes no share, aim or direction"},
	)
}

func validateChoice(f *network.Fault) error {
	aim := f.Aim
	prefixes := slices.Concat(aim.From, aim.To, aim.Addresses)
	onlyOthers := func(wanted ...network.Protocol) bool {
		return len(aim.Protocols) > 0 && !slices.ContainsFunc(aim.Protocols, func(p network.Protocol) bool { return slices.Contains(wanted, p) })
	}
	hasFamily := func(is4 bool) bool {
		return !slices.ContainsFunc([][]netip.Prefix{aim.From, aim.To, aim.Addresses}, func(list []netip.Prefix) bool {
			return len(list) > 0 && !slices.ContainsFunc(list, func(p netip.Prefix) bool { return p.Addr().Is4() == is4 })
		})
	}
	return firstOf(
		objection{!(f.Share >= smallestShare && f.Share <= 1), "flows: the share must be from 0.1% to 100%"},
		objection{len(prefixes)+len(aim.Ports)+len(aim.Protocols)+len(f.Spared) > maxAims, fmt.Sprintf("a fault takes at most %d addresses, ports and protocols", maxAims)},
		objection{slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return !p.IsValid() }), "the aim holds an empty prefix"},
		objection{slices.ContainsFunc(aim.Protocols, func(p network.Protocol) bool { return p < 0 || p > 255 }), "a protocol is a number up to 255"},
		objection{!hasFamily(true) && !hasFamily(false), "the aim matches nothing: no packet has both IPv4 and IPv6 addresses"},
		objection{len(aim.Ports) > 0 && onlyOthers(network.TCP, network.UDP, network.SCTP), "the aim matches nothing: only tcp, udp and sctp have ports"},
		objection{f.Impairment.RefuseNew && onlyOthers(network.TCP), "refuse-new acts on tcp, which the aim leaves out"},
		objection{!f.Impairment.DNS.IsZero() && onlyOthers(network.TCP, network.UDP), "DNS runs on udp and tcp, which the aim leaves out"},
	)
}

func validateImpairment(i network.Impairment) error {
	if _, err := oneOf(i.Distribution, "uniform", "normal", "pareto", "paretonormal"); err != nil && i.Distribution != "" {
		return fmt.Errorf("distribution: %w", err)
	}
	outside := func(chance float64) bool { return !(chance >= 0 && chance <= 1) }
	onPackets := i.AffectsEveryPacket() || i.RefuseNew
	if err := firstOf(
		objection{slices.ContainsFunc([]float64{i.Loss, i.Corrupt, i.Duplicate, i.Reorder}, outside), "a share of packets must be from 0% to 100%"},
		objection{min(i.Delay, i.DNS.Delay) < 0 || max(i.Delay, i.DNS.Delay) > longestDelay, "a delay must be from 0s to 1m"},
		objection{i.Jitter < 0 || i.Jitter > min(i.Delay, longestJitter), "jitter needs a delay at least as long, and is at most 2s"},
		objection{i.Distribution != "" && i.Jitter == 0, "a distribution needs jitter"},
		objection{i.Reorder > 0 && i.Delay == 0, "reordering needs a delay for packets to skip"},
		objection{i.Reorder == 1, "reorder: if every packet skips the delay, none overtakes another"},
		objection{i.Rate != 0 && i.Rate < slowestRate, "a rate must be at least 1kbit"},
		objection{i.Burst != 0 && (i.Loss == 0 || i.Loss == 1), "bursts need a loss above 0% and below 100%"},
		objection{i.Burst != 0 && !(i.Burst >= max(1, i.Loss/(1-i.Loss))), fmt.Sprintf("burst: at this loss, bursts are at least %.3g packets long", max(1, i.Loss/(1-i.Loss)))},
		objection{len(i.DNS.Names) > 0 && i.DNS.IsZero(), "dns-name needs dns-block, dns-delay or dns-redirect"},
		objection{i.DNS.Block && (i.DNS.Delay > 0 || len(i.DNS.Redirect) > 0), "a query that is blocked cannot also be delayed or redirected"},
		objection{!i.DNS.IsZero() && onPackets, "a DNS fault goes with no other impairment; start a second fault beside it"},
	); err != nil {
		return err
	}
	if !onPackets && i.DNS.IsZero() {
		return errNoImpairment
	}
	return nil
}

// SpareBasics spares SSH and DNS, unless the fault is aimed at them by name.
func SpareBasics(f *network.Fault) {
	Spare(f, network.Service{Name: "SSH", Port: sshPort})
	if f.Impairment.DNS.IsZero() {
		Spare(f, network.Service{Name: "DNS", Port: dnsPort})
	}
}

// Spare spares a service unless the aim names it: by its port, or by its very address and no port.
// A range or a wider prefix that happens to hold it does not name it.
func Spare(f *network.Fault, s network.Service) {
	byPort := slices.Contains(f.Aim.Ports, network.PortRange{First: s.Port, Last: s.Port})
	byAddress := s.Address.IsValid() && len(f.Aim.Ports) == 0 &&
		slices.Contains(slices.Concat(f.Aim.From, f.Aim.To, f.Aim.Addresses), netip.PrefixFrom(s.Address, s.Address.BitLen()))
	if !byPort && !byAddress && !f.Impairment.Down && !slices.Contains(f.Spared, s) {
		f.Spared = append(slices.Clip(f.Spared), s)
	}
}
