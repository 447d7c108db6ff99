package netfilter

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// This file rewrites the rows of iptables -L -nv as iptables-save prints them.

// A listing is the place in the output of iptables -L.
type listing struct {
	chain    string
	numbered bool
}

var (
	chainTitle = regexp.MustCompile(`(?i)^\s*Chain (\S+) \((?:policy (\w+)|\d+ references)`)
	// The target is blank for a rule with none, and ip6tables leaves the options blank.
	listedRow = regexp.MustCompile(`^\d+[KMGT]? +\d+[KMGT]? +(.*?) +(\S+) +(\S+) +(!?[\dXx.:a-f]*[.:][\dXx.:a-f/]*) +(!?[\dXx.:a-f]*[.:][\dXx.:a-f/]*)(?: +(.*))?$`)
)

const listAgain = `run "iptables-save", or "iptables -t TABLE -L -nv" for each table`

func (r *iptablesReader) listed(line textfile.Line) {
	text := strings.TrimSpace(strings.ReplaceAll(line.Text, "\t", " "))
	word, rest := cutWord(text)
	if m := chainTitle.FindStringSubmatch(text); m != nil {
		r.listing.chain = m[1]
		r.chain(line, m[1], strings.ToUpper(m[2]))
		return
	}
	switch word = strings.ToLower(word); {
	case r.listing.chain == "":
		r.failf(line, "%.60q is not a line of iptables-save, iptables -S or iptables -L -nv", text)
	case word == "target" || word == "num" && strings.HasPrefix(rest, "target"):
		r.failf(line, "iptables -L without -v hides the rules' interfaces: %s", listAgain)
	case word == "pkts" || word == "num":
		r.listing.numbered = word == "num"
	default:
		r.row(line, either(r.listing.numbered, rest, text))
	}
}

var protocolNames = map[string]string{"0": "all", "1": "icmp", "6": "tcp", "17": "udp", "47": "gre", "50": "esp", "58": "ipv6-icmp", "icmpv6": "ipv6-icmp", "132": "sctp"}

func (r *iptablesReader) row(line textfile.Line, text string) {
	m := listedRow.FindStringSubmatch(text)
	if m == nil {
		r.failf(line, "not a rule of iptables -L -nv, which has numbers for addresses: %s", listAgain)
		return
	}
	head, fragments := strings.Fields(m[1]), "--"
	if last := len(head) - 1; last > 0 && slices.Contains([]string{"--", "-f", "!f"}, head[last]) {
		head, fragments = head[:last], head[last]
	}
	if len(head) == 0 || len(head) > 2 {
		r.failf(line, "expected a target and a protocol, found %.60q", m[1])
		return
	}
	var words []string
	option := func(name, value string, unless ...string) {
		if bare, not := strings.CutPrefix(value, "!"); not || !slices.Contains(unless, bare) {
			if (name == "-s" || name == "-d") && !strings.Contains(bare, "/") {
				bare += either(strings.Contains(bare, ":"), "/128", "/32")
			}
			if known, ok := protocolNames[bare]; ok && name == "-p" {
				bare = known
			}
			words = append(words, either(not, "! ", "")+name+" "+bare)
		}
	}
	r.ipv6 = r.ipv6 || strings.Contains(m[4], ":")
	option("-s", m[4], "0.0.0.0/0", "::/0")
	option("-d", m[5], "0.0.0.0/0", "::/0")
	option("-i", m[2], "*", "any")
	option("-o", m[3], "*", "any")
	option("-p", head[len(head)-1], "all", "0")
	if fragments != "--" {
		words = append(words, either(fragments == "!f", "! -f", "-f"))
	}
	words = append(words, saveDetails(m[6], either(len(head) == 2, head[0], ""))...)
	r.rule(line, r.listing.chain, strings.Join(words, " "))
}

// A phrase is how iptables -L prints something, and how iptables-save does. A group that holds "!"
// is followed by a space.
type phrase struct {
	listed *regexp.Regexp
	saved  string
}

func phrases(pairs ...string) (list []phrase) {
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, phrase{regexp.MustCompile(`^(?:` + pair[0] + `)`), pair[1]})
	}
	return list
}

var matchPhrases = phrases(
	`(!?) ?(state|ctstate) (!?) ?([A-Z,]+)`, "-m $2 $1$3--$2 $4",
	`(tcp|udp|sctp|udplite)(?:$| |(flags:))`, "-m $1\x00$2",
	`([sd])pts?:(!?)(\d+(?::\d+)?)`, "$2--${1}port $3",
	`flags: ?(!?) ?(0x\w\w)/(0x\w\w)`, "$1--tcp-flags $2 $3",
	`multiport ([sd]?ports) +(!?) ?([\d,:]+)`, "-m multiport $2--$1 $3",
	`MAC ?(!?) ?(\w\w(?::\w\w){5})`, "-m mac $1--mac-source $2",
	`(mark|connmark) match +(!?) ?(0x[\da-f]+(?:/0x[\da-f]+)?)`, "-m $1 $2--mark $3",
	`icmp ?(!?) ?type (\d+) code (\d+)`, "-m icmp $1--icmp-type $2/$3",
	`icmp ?(!?) ?type (\d+)`, "-m icmp $1--icmp-type $2",
	`ipv6-icmp ?(!?) ?type (\d+) code (\d+)`, "-m icmp6 $1--icmpv6-type $2/$3",
	`ipv6-icmp ?(!?) ?type (\d+)`, "-m icmp6 $1--icmpv6-type $2",
	`ADDRTYPE match`, "-m addrtype",
	`(src|dst)-type (!?) ?([A-Z,]+)`, "$2--$1-type $3",
	`limit-(in|out)`, "--limit-iface-$1",
	`statistic mode random (!?) ?probability ([\d.]+)`, "-m statistic --mode random $1--probability $2",
	`statistic mode nth (!?) ?every (\d+)(?: packet \d+)?`, "-m statistic --mode nth $1--every $2 --packet 0",
	`limit: avg (\S+) burst 5\b`, "-m limit --limit $1",
	`limit: avg (\S+) burst (\d+)`, "-m limit --limit $1 --limit-burst $2",
	`limit: up to (\S+) burst (\d+)(?: mode \S+)?`, "-m hashlimit --hashlimit-upto $1 --hashlimit-burst $2 --hashlimit-name listed",
	`limit: above (\S+) burst (\d+)(?: mode \S+)?`, "-m hashlimit --hashlimit-above $1 --hashlimit-burst $2 --hashlimit-name listed",
	`(!?) ?recent: SET`, "-m recent $1--set",
	`(!?) ?recent: CHECK`, "-m recent $1--rcheck",
	`(!?) ?recent: UPDATE`, "-m recent $1--update",
	`(!?) ?recent: REMOVE`, "-m recent $1--remove",
	`(seconds|name|mask): (\S+)`, "--$1 $2",
	`hit_count: (\d+)`, "--hitcount $1",
	`side: (source|dest)`, "--r$1",
	`reap\b`, "--reap",
	`(!?) ?match-set (\S+) ((?:src|dst)(?:,src|,dst)*)`, "-m set $1--match-set $2 $3",
	`source IP range (!?) ?(\S+)`, "-m iprange $1--src-range $2",
	`destination IP range (!?) ?(\S+)`, "-m iprange $1--dst-range $2",
	`PHYSDEV match`, "-m physdev",
	`(!?) ?(--physdev-is-\w+|--physdev-(?:in|out) \S+)`, "$1$2",
	`PKTTYPE (!?)= (\w+)`, "-m pkttype $1--pkt-type $2",
	`(!?) ?(ctstatus|ctproto|ctdir|ctorig(?:src|dst)(?:port)?) (\S+)`, "-m conntrack $1--$2 $3",
	`DSCP match (!?) ?(0x\w+)`, "-m dscp $1--dscp $2",
	`tos match ?(!?) ?(0x\S+)`, "-m tos $1--tos $2",
	`TTL match TTL (!?)==? (\d+)`, "-m ttl $1--ttl-eq $2",
	`TTL match TTL < (\d+)`, "-m ttl --ttl-lt $1",
	`TTL match TTL > (\d+)`, "-m ttl --ttl-gt $1",
	`HL match HL (!?)==? (\d+)`, "-m hl $1--hl-eq $2",
	`HL match HL < (\d+)`, "-m hl --hl-lt $1",
	`HL match HL > (\d+)`, "-m hl --hl-gt $1",
	`rpfilter`, "-m rpfilter",
	`(loose|validmark|invert|accept-local)\b`, "--$1",
)

var targetPhrases = phrases(
	`reject-with (\S+)`, "--reject-with $1",
	`(?:masq ports:|redir ports) (\S+)`, "--to-ports $1",
	`to:(\S+)`, "--to $1",
	`(random-fully|random|persistent)\b`, "--$1",
	`(?:CONN)?MARK set (0x\w+)$`, "--set-xmark $1/0xffffffff",
	`(?:CONN)?MARK xset (\S+)`, "--set-xmark $1",
	`(?:CONN)?MARK or (\S+)`, "--set-xmark $1/$1",
	`(?:CONN)?MARK xor (\S+)`, "--set-xmark $1/0x0",
	`(?:CONN)?MARK and (\S+)`, "--and-mark $1",
	`CONNMARK (save|restore)`, "--$1-mark",
	`(mask|nfmask|ctmask) ~?(0x\w+)`, "--$1 $2",
	`CT notrack|NOTRACK`, "--notrack",
	`CT zone (\d+)`, "--zone $1",
	`DSCP set (\S+)`, "--set-dscp $1",
	`LOG flags \d+ level \d+(?: prefix (".*"))?`, "--log-prefix $1",
	`TCPMSS clamp to PMTU`, "--clamp-mss-to-pmtu",
	`TCPMSS set (\d+)`, "--set-mss $1",
	`CHECKSUM fill`, "--checksum-fill",
	`nflog-.*`, "",
)

var (
	listedComment = regexp.MustCompile(`^/\* (.*?) \*/`)
	listedFlags   = regexp.MustCompile(`--tcp-flags 0x\w\w 0x\w\w`)
	respell       = strings.NewReplacer("!--", "! --", "-m ctstate", "-m conntrack")
)

// rephrase turns the start of text into the words of iptables-save, if it is one of the phrases.
// What a phrase has after a NUL is put back before the rest.
func rephrase(list []phrase, text string) (saved, rest string, ok bool) {
	for _, p := range list {
		if m := p.listed.FindStringSubmatchIndex(text); m != nil {
			saved, back, _ := strings.Cut(string(p.listed.ExpandString(nil, p.saved, text, m)), "\x00")
			return respell.Replace(saved), back + text[m[1]:], true
		}
	}
	return "", text, false
}

// saveDetails rewrites the last column. What it does not know becomes a match of that name, which
// then cannot be followed.
func saveDetails(text, target string) (words []string) {
	text, isGoto := strings.CutPrefix(text, "[goto]")
	var options []string
	for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
		if m := listedComment.FindStringSubmatch(text); m != nil {
			words, text = append(words, "-m comment --comment "+strconv.Quote(m[1])), text[len(m[0]):]
		} else if saved, rest, ok := rephrase(matchPhrases, text); ok {
			words, text = append(words, listedFlags.ReplaceAllStringFunc(saved, nameFlags)), rest
		} else if saved, rest, ok := rephrase(targetPhrases, text); ok && target != "" {
			options, text = append(options, saved), rest
		} else {
			name, _ := cutWord(text)
			words, text = append(words, "-m "+strconv.Quote(name)+" --listed-as "+strconv.Quote(text)), ""
		}
	}
	if target == "" {
		return words
	}
	words = append(words, either(isGoto, "-g ", "-j ")+target)
	for _, option := range options {
		if to, ok := strings.CutPrefix(option, "--to "); ok && target != netmap {
			option = either(target == "DNAT", "--to-destination ", "--to-source ") + to
		}
		if option != "" && option != "--log-prefix " && target != "NOTRACK" {
			words = append(words, option)
		}
	}
	return words
}

// nameFlags writes the two numbers of --tcp-flags as names, which iptables-restore needs.
func nameFlags(text string) string {
	words := strings.Fields(text)
	for i := 1; i < len(words); i++ {
		bits, _ := strconv.ParseUint(words[i], 0, 8) // a bad number names no flag
		var names []string
		for bit, name := range []string{"FIN", "SYN", "RST", "PSH", "ACK", "URG"} {
			if bits>>bit&1 != 0 {
				names = append(names, name)
			}
		}
		words[i] = either(names == nil, "NONE", strings.Join(names, ","))
	}
	return strings.Join(words, " ")
}
