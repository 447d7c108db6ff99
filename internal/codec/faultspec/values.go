package faultspec

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/med/med/network"
)

func word(text string) (string, error) {
	if text == "" {
		return "", errors.New("the value is empty")
	}
	return text, nil
}

func lower(text string) (string, error) { return word(strings.ToLower(text)) }

func oneOf[T ~string](text string, choices ...T) (T, error) {
	if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
		return choice, nil
	}
	return "", fmt.Errorf("%q is not one of %v", text, choices)
}

func direction(text string) (network.Direction, error) {
	return oneOf(text, network.In, network.Out, network.Both)
}

func laneKind(text string) (string, error) { return oneOf(text, "netem", "userspace") }

func boolean(text string) (bool, error) {
	choice, err := oneOf(text, "true", "false", "yes", "no")
	return choice == "true" || choice == "yes", err
}

func duration(text string) (d network.Duration, err error) {
	if err = d.UnmarshalText([]byte(strings.ToLower(strings.ReplaceAll(text, " ", "")))); err == nil && d < 0 {
		err = fmt.Errorf("%s is negative", text)
	}
	return d, err
}

func number(text string) (float64, error) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(n) || math.IsInf(n, 0) || n < 0 {
		return 0, fmt.Errorf("%q is not a number from 0 up", text)
	}
	return n, nil
}

var fractionPattern = regexp.MustCompile(`(?i)^(\d+)\s*(?:/|-?of-?|in)\s*(\d+)(?:\s*devices?)?$`)

// share reads "33%", "1/3" or "1 of 3 devices". A bare number could mean a percentage or a fraction.
func share(text string) (float64, error) {
	part, whole := "", "100"
	if match := fractionPattern.FindStringSubmatch(text); match != nil {
		part, whole = match[1], match[2]
	} else if percentage, ok := strings.CutSuffix(text, "%"); ok {
		part = percentage
	}
	p, partErr := number(part)
	w, wholeErr := number(whole)
	if partErr != nil || wholeErr != nil || w == 0 || p > w {
		return 0, fmt.Errorf("%q is not a share from 0%% to 100%%, such as 33%% or \"1 of 3\"", text)
	}
	return p / w, nil
}

func seed(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %d", text, uint32(math.MaxUint32))
	}
	return uint32(n), nil
}

func stages(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 2 || n > maxSteps {
		return 0, fmt.Errorf("%q is not a whole number from 2 to %d", text, maxSteps)
	}
	return n, nil
}

// ratePattern leaves out "bps", which is bytes to tc and bits to everyone else.
var ratePattern = regexp.MustCompile(`^([\d.]+)\s*([kmg]?)bits?(?:/s)?$`)

func rate(text string) (uint64, error) {
	const fastest = 1e12
	if match := ratePattern.FindStringSubmatch(strings.ToLower(text)); match != nil {
		n, err := number(match[1])
		n *= map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[match[2]]
		if err == nil && n >= slowestRate && n <= fastest {
			return uint64(math.Round(n)), nil
		}
	}
	return 0, fmt.Errorf("%q is not a rate from 1kbit to 1000gbit, such as 10mbit", text)
}

func address(text string) (netip.Addr, error) {
	a, err := netip.ParseAddr(text)
	if err != nil {
		return a, fmt.Errorf("%q is not an IP address", text)
	}
	return a.Unmap().WithZone(""), nil
}

func prefix(text string) (netip.Prefix, error) {
	if a, err := address(text); err == nil {
		return netip.PrefixFrom(a, a.BitLen()), nil
	}
	p, err := netip.ParsePrefix(text)
	if err != nil {
		return p, fmt.Errorf("%q is not an IP address or prefix, such as 192.0.2.0/24", text)
	}
	return p.Masked(), nil
}

func portRange(text string) (network.PortRange, error) {
	if port, ok := map[string]uint16{"ssh": sshPort, "dns": dnsPort, "http": 80, "https": 443}[strings.ToLower(text)]; ok {
		return network.PortRange{First: port, Last: port}, nil
	}
	start, end, isRange := strings.Cut(text, "-")
	if !isRange {
		end = start
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(start), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(end), 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return network.PortRange{}, fmt.Errorf("%q is not a port from 1 to 65535, or a range such as 8000-8099", text)
	}
	return network.PortRange{First: uint16(first), Last: uint16(last)}, nil
}

func protocol(text string) (network.Protocol, error) {
	for _, p := range []network.Protocol{network.TCP, network.UDP, network.SCTP, network.ICMP, network.ICMPv6} {
		if strings.EqualFold(text, p.String()) {
			return p, nil
		}
	}
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("%q is not tcp, udp, sctp, icmp, icmp6 or a number up to 255", text)
	}
	return network.Protocol(n), nil
}

func domain(text string) (string, error) {
	name := strings.ToLower(strings.TrimSuffix(strings.TrimPrefix(text, "*."), "."))
	if _, ok := dns.IsDomainName(name); !ok || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("*/:", r) }) {
		return "", fmt.Errorf("%q is not a domain name in ASCII, such as example.com", text)
	}
	return name, nil
}
