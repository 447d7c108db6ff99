package network

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// String says on one line what the fault does, to which flows and where.
func (f *Fault) String() string {
	if f.Impairment.Down {
		return strings.Join(f.Interfaces, ", ") + " " + f.Impairment.String()
	}
	way := map[Direction]string{In: "coming in on", Out: "going out of", Both: "in and out of"}[f.Direction]
	text := fmt.Sprintf("%s on %s of flows%s %s %s, seed %d",
		f.Impairment, percent(f.Share), f.Aim.clauses(), way, strings.Join(f.Interfaces, ", "), f.Seed)
	if f.Symmetric {
		text += ", symmetric"
	}
	return text
}

// News says on one line what happened to the fault at its event.
func (f *Fault) News() string {
	if f.State == FaultEnded {
		return fmt.Sprintf("fault %s ended: %s", f.ID, cmp.Or(f.Reason, "stopped"))
	}
	return fmt.Sprintf("fault %s %s, for up to %s: %s", f.ID, f.State, f.For, f)
}

func (a Aim) clauses() string {
	return clause(" of ", a.Protocols) + clause(" from ", a.From) + clause(" to ", a.To) +
		clause(" to or from ", a.Addresses) + clause(" with port ", a.Ports)
}

// clause lists alternatives after a lead, and is empty if there are none.
func clause[T any](lead string, alternatives []T) string {
	var text strings.Builder
	for _, alternative := range alternatives {
		fmt.Fprint(&text, lead, alternative)
		lead = " or "
	}
	return text.String()
}

func (i Impairment) String() string {
	if i.Flap > 0 {
		return "down and up every " + i.Flap.String()
	} else if i.Down {
		return "down"
	}
	var parts []string
	add := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	add(i.Loss > 0 && i.Burst == 0, percent(i.Loss)+" loss")
	add(i.Loss > 0 && i.Burst > 0, fmt.Sprintf("%s loss in bursts of %g", percent(i.Loss), i.Burst))
	add(i.Delay > 0 && i.Jitter == 0, i.Delay.String()+" delay")
	add(i.Delay > 0 && i.Jitter > 0, fmt.Sprintf("%s delay with %s %s jitter", i.Delay, i.Jitter, cmp.Or(i.Distribution, "uniform")))
	add(i.Corrupt > 0, percent(i.Corrupt)+" corruption")
	add(i.Duplicate > 0, percent(i.Duplicate)+" duplication")
	add(i.Reorder > 0, percent(i.Reorder)+" reordering")
	add(i.Rate > 0, "a limit of "+strconv.FormatFloat(float64(i.Rate)/1e6, 'f', -1, 64)+" Mbit/s")
	add(i.RefuseNew, "no new connections")
	dns := "DNS" + clause(" for ", i.DNS.Names)
	add(i.DNS.Block, dns+" blocked")
	add(i.DNS.Delay > 0, dns+" delayed by "+i.DNS.Delay.String())
	add(len(i.DNS.Redirect) > 0, dns+clause(" redirected to ", i.DNS.Redirect))
	return cmp.Or(strings.Join(parts, ", "), "no impairment")
}

func percent(share float64) string {
	return strconv.FormatFloat(math.Round(share*1e5)/1e3, 'f', -1, 64) + "%"
}

func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

func (p Protocol) String() string {
	names := map[Protocol]string{ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMPv6: "icmp6", SCTP: "sctp"}
	return cmp.Or(names[p], "protocol "+strconv.Itoa(int(p)))
}

func (f Flow) String() string {
	if !f.Protocol.HasPorts() {
		return fmt.Sprintf("%s %s > %s", f.Protocol, f.Source.Addr(), f.Destination.Addr())
	}
	return fmt.Sprintf("%s %s > %s", f.Protocol, f.Source, f.Destination)
}
