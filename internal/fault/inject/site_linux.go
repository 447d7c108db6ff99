package inject

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/fault/lane"
	"github.com/med/med/internal/fault/steer"
	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

// drainTime is the longest that packets in a netem lane are waited for when the lane is removed.
const drainTime = time.Second

// A Site is one way across a kernel interface.
type Site struct {
	Namespace string // as in Options
	Interface string
	Way       network.Direction // network.In or network.Out
}

// A station is the part of a fault that lies in one namespace.
type station struct {
	path   string
	ns     *netns.Namespace
	places []lane.Place
	labels []Site // each place as the fault names it
	lanes  *lane.Lanes

	// tableMu is held only while the table changes, so that slow work never holds up the lease.
	tableMu sync.Mutex
	table   *steer.Table
}

// locate finds the fault's interfaces. The caller closes the stations, even after an error.
func locate(fault *network.Fault, options Options) (stations []*station, err error) {
	for _, iface := range fault.Interfaces {
		for _, way := range []network.Direction{network.In, network.Out} {
			if !fault.Direction.Includes(way) {
				continue
			}
			label := Site{options.Namespace, iface, way}
			site := label
			if options.Locate != nil {
				if site, err = options.Locate(iface, way); err != nil {
					return stations, err
				}
			}
			i := slices.IndexFunc(stations, func(s *station) bool { return s.path == site.Namespace })
			if i < 0 {
				i, stations = len(stations), append(stations, &station{path: site.Namespace})
			}
			if err := stations[i].add(site, label); err != nil {
				return stations, err
			}
		}
	}
	return stations, nil
}

func (s *station) add(site, label Site) (err error) {
	if s.ns == nil && s.path != "" {
		if s.ns, err = netns.Open(s.path); err != nil {
			return err
		}
	}
	return s.ns.Do(func() error {
		link, err := netlink.LinkByName(site.Interface)
		if err != nil {
			var names []string
			links, _ := netlink.LinkList() // only for a hint
			for _, link := range links {
				names = append(names, link.Attrs().Name)
			}
			return fmt.Errorf("there is no interface %q%s", site.Interface, textfile.Suggest(site.Interface, names))
		}
		s.places, s.labels = append(s.places, lane.Place{Link: link, Way: site.Way}), append(s.labels, label)
		return nil
	})
}

// admit refuses what the interfaces, the process or the kernel cannot do. It returns the kind of lane.
func admit(stations []*station, impairment network.Impairment, wanted string) (lane.Kind, error) {
	if !lane.Needed(impairment) || impairment.Down {
		return "", requireCapabilities("CAP_NET_ADMIN", unix.CAP_NET_ADMIN)
	}
	for _, s := range stations {
		for _, place := range s.places {
			if link := place.Link.Attrs(); link.EncapType != "ether" {
				return "", fmt.Errorf("%s is not an Ethernet interface, so it takes only 100%% loss, a partition or refuse-new", link.Name)
			}
		}
	}
	if err := requireCapabilities("CAP_NET_ADMIN, CAP_NET_RAW and CAP_SYS_ADMIN", unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_SYS_ADMIN); err != nil {
		return "", err
	}
	return lane.Choose(lane.Kind(wanted), impairment)
}

func requireCapabilities(names string, capabilities ...uint) error {
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return err
	}
	if slices.ContainsFunc(capabilities, func(c uint) bool { return held[0].Effective&(1<<c) == 0 }) {
		return fmt.Errorf("%w: this fault needs root, or %s", fs.ErrPermission, names)
	}
	return nil
}

func (s *station) points(lanes *lane.Lanes) []steer.Point {
	points := make([]steer.Point, len(s.places))
	for i, place := range s.places {
		points[i] = steer.Point{Name: place.Link.Attrs().Name, Way: place.Way}
		if lanes != nil {
			points[i].Divert = lanes.Entry(i)
		}
	}
	return points
}

// apply steers packets by the fault, into new lanes. It returns the lanes that are left over, for
// the caller to close: the old ones, or after an error the new.
func (s *station) apply(fault *network.Fault, kind lane.Kind) (spare *lane.Lanes, err error) {
	if s.table == nil {
		if s.table, err = steer.Open(s.ns, s.points(nil)); err != nil {
			return nil, err
		}
	}
	if kind != "" {
		if spare, err = lane.Build(s.ns, s.places, fault, kind, s.table.Mark()); err != nil {
			return nil, err
		}
	}
	s.tableMu.Lock()
	defer s.tableMu.Unlock()
	if err = s.table.Apply(fault, s.points(spare)); err == nil {
		s.lanes, spare = spare, s.lanes
	}
	return spare, err
}

func (s *station) renew(lease time.Duration) error {
	s.tableMu.Lock()
	defer s.tableMu.Unlock()
	return s.table.Renew(lease)
}

func closeLanes(lanes *lane.Lanes) error {
	if lanes == nil {
		return nil
	}
	return lanes.Close(drainTime)
}

// closeAll removes the lanes before the tables, which clear the mark of what the lanes still hand back.
func closeAll(stations []*station) (err error) {
	for _, s := range stations {
		err = errors.Join(err, closeLanes(s.lanes))
		if s.table != nil {
			err = errors.Join(err, s.table.Close())
		}
		err = errors.Join(err, s.ns.Close())
	}
	return err
}
