package plan

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/med/med/internal/state/model"
)

// maxIfaceName is the kernel's limit on the name of an interface.
const maxIfaceName = 15

// A safe name means the same to the kernel, to Open vSwitch, to ip and as a file's name.
var (
	safeName   = regexp.MustCompile(`^\w[\w.+-]*$`)
	unsafeRune = regexp.MustCompile(`^\W|[^\w.+-]`)
)

func validIface(name string) bool {
	return len(name) <= maxIfaceName && safeName.MatchString(name) && name != "all" && name != "default"
}

// A namer hands out names that are unique, and stay the same for a key.
type namer struct {
	given map[string]string
	taken map[string]bool
}

func (n *namer) reserve(names ...string) {
	if n.taken == nil {
		n.given, n.taken = map[string]string{}, map[string]bool{}
	}
	for _, name := range names {
		n.taken[name] = true
	}
}

// name returns the first wish that is free, or else the stem with a number.
func (n *namer) name(key, stem string, wishes ...string) string {
	n.reserve("")
	if name, ok := n.given[key]; ok {
		return name
	}
	name := ""
	for i := 0; n.taken[name]; i++ {
		if i < len(wishes) {
			name = wishes[i]
		} else {
			name = stem + strconv.Itoa(len(n.given)+i)
		}
	}
	// A bridge's tap bears as much of its name as fits.
	n.given[key], n.taken[name], n.taken[tapName(name)] = name, true, true
	return name
}

func tapName(bridge string) string { return bridge[:min(len(bridge), maxIfaceName)] }

// ifaceName names an interface of the hub.
func (pl *Planner) ifaceName(key, stem string, wishes ...string) string {
	for i, wish := range wishes {
		if !validIface(wish) {
			wishes[i] = ""
		}
	}
	return pl.ifaces.name(key, stem, wishes...)
}

// fileName makes a name safe, and short enough for a socket.
func fileName(name string) string {
	const most = 64
	name = unsafeRune.ReplaceAllString(name, "-")
	return strings.TrimLeft(name[:min(len(name), most)], "-")
}

func (pl *Planner) bridgeName(n *model.Node) string {
	return pl.ifaces.name("bridge "+n.Name, "br", fileName(n.Name))
}

func (pl *Planner) spaceName(key, name string) string {
	return pl.spaces.name(key, "ns", fileName(name))
}

// mac returns known, or else a locally administered address that the interface keeps.
func (pl *Planner) mac(iface Iface, known [6]byte) [6]byte {
	if known != [6]byte{} && known[0]&1 == 0 {
		return known
	}
	if pl.macs == nil {
		pl.macs = map[Iface][6]byte{}
	}
	if _, ok := pl.macs[iface]; !ok {
		n := len(pl.macs) + 1
		pl.macs[iface] = [6]byte{madeUp[0], madeUp[1], madeUp[2], byte(n >> 16), byte(n >> 8), byte(n)}
	}
	return pl.macs[iface]
}

// madeUp begins the MAC addresses that the lab makes up.
var madeUp = [3]byte{0x02, 'M', 'E'}
