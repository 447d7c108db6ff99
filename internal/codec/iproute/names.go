package iproute

import (
	"fmt"
	"strconv"

	"github.com/med/med/internal/packet/routing"
)

var tableNumbers = map[string]uint32{
	"unspec": 0, "default": routing.TableDefault, "main": routing.TableMain, "local": routing.TableLocal,
}

// tosNumbers holds the names that ip's rt_dsfield file gives, now or in earlier releases.
var tosNumbers = map[string]uint8{
	"DEFAULT": 0, "MINCOST": 0x02, "RELIABILITY": 0x04, "THROUGHPUT": 0x08, "LOWDELAY": 0x10,
	"AF11": 0x28, "AF12": 0x30, "AF13": 0x38, "AF21": 0x48, "AF22": 0x50, "AF23": 0x58,
	"AF31": 0x68, "AF32": 0x70, "AF33": 0x78, "AF41": 0x88, "AF42": 0x90, "AF43": 0x98,
	"CS1": 0x20, "CS2": 0x40, "CS3": 0x60, "CS4": 0x80, "CS5": 0xa0, "CS6": 0xc0, "CS7": 0xe0, "EF": 0xb8,
}

// protocolNumbers holds the usual names of /etc/protocols. ip prints any other as ipproto-N.
var protocolNumbers = map[string]uint8{
	"icmp": 1, "igmp": 2, "ggp": 3, "ipencap": 4, "st": 5, "tcp": 6, "egp": 8, "igp": 9, "pup": 12,
	"udp": 17, "rdp": 27, "dccp": 33, "ipv6": 41, "ipv6-route": 43, "ipv6-frag": 44, "rsvp": 46,
	"gre": 47, "esp": 50, "ah": 51, "ipv6-icmp": 58, "ipv6-nonxt": 59, "ipv6-opts": 60, "eigrp": 88,
	"ospf": 89, "ipip": 94, "etherip": 97, "encap": 98, "pim": 103, "ipcomp": 108, "vrrp": 112,
	"l2tp": 115, "isis": 124, "sctp": 132, "udplite": 136, "mpls-in-ip": 137,
}

// nameOf searches one of the tables above, in none of which two names share a number.
func nameOf[N comparable](names map[string]N, number N, otherwise string) string {
	for name, n := range names {
		if n == number {
			return name
		}
	}
	return otherwise
}

func formatTable(number uint32, name string) string {
	if name != "" {
		return name
	}
	return nameOf(tableNumbers, number, decimal(number))
}

func formatTOS(tos uint8) string {
	hex := fmt.Sprintf("0x%02x", tos)
	if tos < tosNumbers["CS1"] { // today's ip has no names for these
		return hex
	}
	return nameOf(tosNumbers, tos, hex)
}

func decimal[N uint8 | uint16 | uint32 | int](n N) string { return strconv.FormatInt(int64(n), 10) }
