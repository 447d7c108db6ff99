package dumps

import (
	"cmp"
	"errors"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/netfilter"
	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
)

// A node is a switch or a router: exactly one of bridge and router is set.
type node struct {
	folder *folder
	files  []dumpFile
	// local is the name that its files bear, and name that of its event.
	local, name string
	machine     *machine // nil if that is not known

	bridge *playback.ParsedSwitch
	names  *ofctl.Names
	// numbers has those that the database gives the interfaces of a switch.
	numbers map[string]uint32
	router  *routing.Dump

	notes
}

func (f *folder) addNode(name string, router bool) *node {
	n := &node{folder: f, local: name}
	if router {
		n.router = &routing.Dump{}
	} else {
		n.bridge, n.names = &playback.ParsedSwitch{}, &ofctl.Names{MakeUp: true}
	}
	if f.byName == nil {
		f.byName = map[nodeKey]*node{}
	}
	f.nodes, f.byName[nodeKey{name, router}] = append(f.nodes, n), n
	return n
}

func (n *node) isRouter() bool { return n.router != nil }

func (n *node) isHost() bool { return n.machine != nil && n.machine.host == n }

// load reads the node's files. Nodes load at the same time, so it changes nothing else.
func (n *node) load() error {
	defer func() { n.files = nil }() // their text is large
	n.dropParts()
	if n.isRouter() {
		return n.loadRouter()
	}
	return n.loadSwitch()
}

func (n *node) loadRouter() error {
	for _, d := range n.files {
		dump, warnings, err := d.readRouter(*d.text)
		_, ipFailed := errors.AsType[*iproute.CommandError](err)
		if _, failed := errors.AsType[*netfilter.CommandError](err); (failed || ipFailed) && n.canLack(d) {
			n.warnf("%v", err)
		} else if err != nil {
			return err
		}
		n.warnings = append(n.warnings, warnings...)
		n.router.Merge(dump)
		n.router.Partial = cmp.Or(n.router.Partial, dump.Partial)
	}
	if n.router.Settle(); n.router.Partial != "" {
		n.warnf("%s: routes or rules of %s are missing: %s", n.files[0].path, cmp.Or(n.local, "the machine"), n.router.Partial)
	}
	return nil
}

func (d dumpFile) readRouter(text textfile.File) (dump routing.Dump, warnings []string, err error) {
	if d.tool == "" {
		return d.readIP(text)
	}
	dump.Firewall, warnings, err = netfilter.Read(text, d.tool)
	for i := 0; err == nil && d.table != "" && i < len(dump.Firewall.Sections); i++ {
		dump.Firewall.Sections[i].Table = d.table
	}
	return dump, warnings, err
}

func (d dumpFile) readIP(text textfile.File) (routing.Dump, []string, error) {
	text, partial := d.withoutHoles(text)
	text, mended := iproute.Mend(text, d.object)
	dump, warnings, err := iproute.Read(text, d.object, d.family)
	dump.Partial = partial
	if err == nil && d.table != "" {
		if err = iproute.InTable(dump.Routes, d.table); err != nil {
			err = text.Errorf(d.command.Line, "%w", err)
		}
	}
	if d.selector != "" && d.listsLinks() { // of one link
		dump.SomeLinks, dump.Addresses = true, nil
	}
	return dump, append(mended, warnings...), err
}

func (d *dumpFile) listsLinks() bool {
	return d.object == iproute.Links || d.object == iproute.Addresses
}

// canLack says whether the node is of use although the command of this file failed.
func (n *node) canLack(d dumpFile) bool {
	essential := d.kind == flows || d.object == iproute.Routes || d.object == iproute.Rules || d.tool != ""
	return n.folder.tolerant || !essential && len(n.files) > 1
}

func (n *node) event() store.Event {
	var m machine
	if n.machine != nil {
		m = *n.machine
	}
	if n.isRouter() {
		n.router.Machine = m.name
		return store.WithValue(store.Event{Node: n.name, Kind: store.RouterDump}, n.router)
	}
	n.bridge.Machine, n.bridge.Addresses = m.name, m.addresses
	n.bridge.PortNames, n.bridge.TableNames = n.names.MadeUpPorts, n.names.MadeUpTables
	return store.WithValue(store.Event{Node: n.name, Kind: store.SwitchDump}, n.bridge)
}
