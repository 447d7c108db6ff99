package dumps

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/store/payload"
)

func (n *node) loadSwitch() error {
	b := n.bridge
	var old []flow.Port
	listed, err := richest(n, ports, func(text textfile.File) (ofctl.Dump[flow.Port], error) {
		dump, err := ofctl.ReadPorts(text)
		b.DatapathID = cmp.Or(b.DatapathID, dump.DatapathID) // only "show" gives it
		if dump.Version == 1 {
			old = dump.Items
		}
		return dump, err
	})
	if err != nil {
		return err
	}
	addOpenFlow10(listed, old)
	if b.Ports = listed; len(listed) == 0 { // every switch has a port, so the file was empty
		b.Ports = nil
		n.names.AddPort(n.local, flow.PortLocal)
	}
	for _, port := range b.Ports {
		n.names.AddPort(port.Name, port.Number)
	}
	var errs [5]error
	errs[0] = n.loadFlows()
	b.Groups, errs[1] = richest(n, groups, func(text textfile.File) (ofctl.Dump[string], error) {
		dump, err := ofctl.ReadGroups(text, n.names)
		return printed(dump, ofctl.FormatGroup), err
	})
	b.Meters, errs[2] = richest(n, meters, func(text textfile.File) (ofctl.Dump[string], error) {
		dump, err := ofctl.ReadMeters(text)
		return printed(dump, ofctl.FormatMeter), err
	})
	b.TLVs, errs[3] = richest(n, tlvs, ofctl.ReadTLVs)
	errs[4] = n.loadSettings()
	return cmp.Or(errs[:]...)
}

// richest reads the node's files of one kind, and returns the items of the one in the latest
// OpenFlow version, since each version can say all that the earlier ones can. It returns nil if
// there is no such file, or if each holds only an error of ovs-ofctl.
func richest[T any](n *node, k kind, read func(textfile.File) (ofctl.Dump[T], error)) ([]T, error) {
	var best ofctl.Dump[T]
	var bestPath string
	var failures []error
	for _, d := range n.files {
		if d.kind != k {
			continue
		}
		if d.isBlank() && !d.finished { // as an ovs-ofctl that failed leaves it
			continue
		}
		text := *d.text
		if d.tailed {
			text.Lines = text.Lines[1:]
		}
		dump, err := read(text)
		dump.Partial = dump.Partial || d.whyPartial() != ""
		if _, failed := errors.AsType[*ofctl.CommandError](err); failed && (n.canLack(d) || n.count(k) > 1) {
			failures = append(failures, err)
			continue
		} else if err != nil {
			return nil, err
		}
		ignored := d.path
		if best.Items == nil || cmp.Or(cmp.Compare(dump.Version, best.Version), len(dump.Items)-len(best.Items)) > 0 {
			best, bestPath, ignored = dump, d.path, bestPath
		}
		if ignored != "" && !n.folder.tolerant && (k != ports || n.count(k) > 2) { // two versions complete each other
			n.warnf("%s: ignored in favour of %s", ignored, bestPath)
		}
	}
	// sos tries every OpenFlow version, and some must fail.
	for i := 0; i < len(failures) && (bestPath == "" || !n.folder.tolerant); i++ {
		n.warnf("%v", failures[i])
	}
	if best.Partial {
		n.warnf("%s: the dump was cut short or filtered", bestPath)
		if k != groups {
			return nil, nil
		}
		n.bridge.Partial = cmp.Or(n.bridge.Partial, &payload.Partial{})
		n.bridge.Partial.Groups = true
	}
	return best.Items, nil
}

func (n *node) count(k kind) (files int) {
	for _, d := range n.files {
		if d.kind == k {
			files++
		}
	}
	return files
}

func printed[T any](dump ofctl.Dump[T], format func(*T) string) ofctl.Dump[string] {
	lines := make([]string, len(dump.Items))
	for i := range dump.Items {
		lines[i] = format(&dump.Items[i])
	}
	return ofctl.Dump[string]{Version: dump.Version, Partial: dump.Partial, Items: lines}
}

// borrowPorts numbers the ports of a switch that has no list of them as the network that it is compared with does.
func (n *node) borrowPorts() {
	if n.folder.Like == nil || n.bridge.Ports != nil {
		return
	}
	like, err := n.folder.Like.Node(n.local)
	if len(n.folder.Like.Nodes) == 1 {
		like, err = n.folder.Like.Nodes[0], nil
	}
	if err != nil || like.Switch == nil {
		return
	}
	for _, number := range slices.Sorted(maps.Keys(like.Switch.Config.PortNames)) {
		_, _ = ofctl.ParsePort(strconv.Quote(like.PortID(number)), n.names) // makes up the same number
	}
	if like.Status.PortsListed {
		for _, number := range slices.Sorted(maps.Keys(like.Ports)) {
			n.bridge.Ports = append(n.bridge.Ports, like.Ports[number].Port)
			n.names.AddPort(like.Ports[number].Name, number)
		}
	}
}
