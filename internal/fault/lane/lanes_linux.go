package lane

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/fault/nft"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

// A Kind says what impairs a lane's packets.
type Kind string

// The kinds of lane.
const (
	Netem     Kind = "netem"
	Userspace Kind = "userspace"
)

// A Place is one way across an interface.
type Place struct {
	Link netlink.Link
	Way  network.Direction
}

// A Reading is a lane's settings and counters. A netem lane's come from the kernel.
type Reading struct {
	Kind     Kind
	Settings network.Impairment
	// Dropped counts the packets lost on purpose, and Overrun those that the lane could not keep up with.
	Passed, Dropped, Overrun        uint64
	Corrupted, Duplicated, Answered uint64
	Queued                          int
}

type impairer interface {
	read() (Reading, error)
	// release hurries the queued packets on, if it can.
	release()
	close()
}

// Lanes are the lanes of one fault in one namespace.
type Lanes struct {
	outer, inner *netns.Namespace
	name         string
	returns      *nft.Table
	wirings      []wiring
	impairers    []impairer
}

// Needed reports whether an impairment takes more than dropping whatever a rule matches.
func Needed(i network.Impairment) bool {
	return i.Loss < 1 && (i.AffectsEveryPacket() || !i.DNS.IsZero())
}

// Build makes a lane for each place, or nothing. Packets leave the lanes with the mark. An empty
// kind means netem where that will do.
func Build(ns *netns.Namespace, places []Place, fault *network.Fault, kind Kind, mark uint32) (_ *Lanes, err error) {
	l := &Lanes{outer: ns, name: network.LanePrefix + strings.ToLower(rand.Text()[:4])}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("cannot build lanes: %w", err), l.remove())
		}
	}()
	if l.inner, err = netns.New(); err != nil {
		return nil, err
	}
	if l.returns, err = nft.Create(ns, firewall.FaultTablePrefix+l.name); err != nil {
		return nil, err
	}
	if len(fault.Impairment.DNS.Redirect) > 0 {
		places = withOpposites(places)
	}
	if err := l.wire(places, fault.Impairment, mark); err != nil {
		return nil, err
	}
	if kind, err = Choose(kind, fault.Impairment); err != nil {
		return nil, err
	} else if kind == Netem {
		return l, l.startNetem(fault.Impairment)
	}
	return l, l.startUserspace(fault)
}

// Choose settles the kind of lane. Unless it is asked for, netem does no corruption: a packet whose
// checksum a network card has already passed would reach a local program with the damage unnoticed.
func Choose(kind Kind, impairment network.Impairment) (Kind, error) {
	dns := !impairment.DNS.IsZero()
	switch {
	case kind != "" && kind != Netem && kind != Userspace:
		return "", fmt.Errorf("%q is no kind of lane", kind)
	case kind == Netem && dns:
		return "", errors.New("netem cannot read DNS names; DNS faults need userspace lanes")
	case kind == Netem && !hasNetem():
		return "", errors.New("this kernel has no netem; userspace lanes give the same faults")
	case kind != "":
		return kind, nil
	case dns || impairment.Corrupt > 0 || !hasNetem():
		return Userspace, nil
	}
	return Netem, nil
}

// withOpposites appends the way back of each place, for answers to take.
func withOpposites(places []Place) []Place {
	all := append([]Place(nil), places...)
	for _, place := range places {
		back := Place{place.Link, network.In}
		if place.Way == network.In {
			back.Way = network.Out
		}
		all = append(all, back)
	}
	return all
}

func (l *Lanes) wire(places []Place, impairment network.Impairment, mark uint32) error {
	// An offloaded packet is up to 64 KiB of segments with no checksum yet. Only a plain delay treats
	// that as it would the segments, and only with offload does it carry gigabits.
	offload := impairment.Jitter == 0 && impairment.Loss == 0 && impairment.Corrupt == 0 && impairment.Duplicate == 0 &&
		impairment.Reorder == 0 && impairment.Rate == 0 && impairment.DNS.IsZero()
	batch := l.returns.Batch()
	for i, place := range places {
		w, err := newWiring(l.outer, l.inner, l.name+strconv.Itoa(i), place, offload)
		if err != nil {
			return err
		}
		l.wirings = append(l.wirings, w)
		// nftables can only send a frame out. One that must come in goes out of the exit, where a tc
		// filter turns it round.
		via := place.Link.Attrs().Index
		if place.Way == network.In {
			via = w.exit.outer
		}
		batch.BaseChain(w.exit.name, nft.Ingress, w.exit.name, 0)
		batch.Rule(w.exit.name, nft.SetMark(mark), nft.Forward(via))
	}
	return batch.Commit()
}

// Entry returns the index of the interface that leads into a place's lane.
func (l *Lanes) Entry(place int) int { return l.wirings[place].entry.outer }

// Read returns the state of a place's lane.
func (l *Lanes) Read(place int) (Reading, error) { return l.impairers[place].read() }

// Close lets the queued packets out, for as long as patience lasts, and removes the lanes.
func (l *Lanes) Close(patience time.Duration) error {
	const pause = 2 * time.Millisecond // for packets on their way in or out
	deadline := time.Now().Add(patience)
	for _, lane := range l.impairers {
		lane.release()
	}
	time.Sleep(pause)
	for _, lane := range l.impairers {
		for time.Now().Before(deadline) {
			if reading, err := lane.read(); err != nil || reading.Queued == 0 {
				break
			}
			time.Sleep(pause)
		}
	}
	time.Sleep(pause)
	return l.remove()
}

func (l *Lanes) remove() error {
	for _, lane := range l.impairers {
		lane.close()
	}
	var err error
	if l.returns != nil {
		err = l.returns.Close()
	}
	if l.inner != nil {
		// Closing the namespace would remove the links too, but only some time later.
		if removing := l.inner.Do(removeLinks); !errors.Is(removing, unix.ENODEV) {
			err = errors.Join(err, removing)
		}
	}
	return errors.Join(err, l.inner.Close())
}
