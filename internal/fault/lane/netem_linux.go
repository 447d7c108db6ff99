package lane

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/florianl/go-tc"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/med/med/internal/sys/netns"
	"github.com/med/med/network"
)

const (
	netemHandle  = 1 << 16
	netemLatency = 10 // TCA_NETEM_LATENCY64
	netemJitter  = 11 // TCA_NETEM_JITTER64
	gilbertModel = 2  // NETEM_LOSS_GE
)

// hasNetem tries netem on the loopback of a namespace made for the purpose.
var hasNetem = sync.OnceValue(func() bool {
	ns, err := netns.New()
	if err != nil {
		return false
	}
	defer ns.Close()
	const loopback = 1
	return ns.Do(func() error { return addNetem(loopback, network.Impairment{}) }) == nil
})

// A netemLane is the root qdisc of the inner end of a lane's exit.
type netemLane struct {
	ns      *netns.Namespace
	ifindex int
}

func (l *Lanes) startNetem(impairment network.Impairment) error {
	return l.inner.Do(func() error {
		for _, w := range l.wirings {
			if err := addNetem(w.exit.inner, impairment); err != nil {
				return fmt.Errorf("netem: %w", err)
			}
			if err := redirect(w.entry.inner, netlink.HANDLE_MIN_INGRESS, netlink.TCA_EGRESS_REDIR, w.exit.inner); err != nil {
				return err
			}
			l.impairers = append(l.impairers, netemLane{l.inner, w.exit.inner})
		}
		return nil
	})
}

func addNetem(ifindex int, impairment network.Impairment) error {
	conn, err := tc.Open(&tc.Config{})
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.Qdisc().Add(&tc.Object{
		Msg:       tc.Msg{Ifindex: uint32(ifindex), Handle: netemHandle, Parent: tc.HandleRoot},
		Attribute: tc.Attribute{Kind: "netem", Netem: netemSettings(impairment)},
	})
	if err != nil || impairment.Burst == 0 {
		return err
	}
	return addBursts(ifindex, impairment)
}

func netemSettings(i network.Impairment) *tc.Netem {
	netem := &tc.Netem{
		Qopt:      tc.NetemQopt{Limit: netemLimit(i), Loss: odds(i.Loss), Duplicate: odds(i.Duplicate)},
		Latency64: new(int64(i.Delay)),
		Jitter64:  new(int64(i.Jitter)),
		Corrupt:   &tc.NetemCorrupt{Probability: odds(i.Corrupt)},
		Rate:      &tc.NetemRate{Rate: uint32(min(i.Rate/8, math.MaxUint32))},
	}
	if i.Rate/8 >= math.MaxUint32 {
		netem.Rate64 = new(i.Rate / 8)
	}
	if i.Reorder > 0 {
		netem.Qopt.Gap, netem.Reorder = 1, &tc.NetemReorder{Probability: odds(i.Reorder)}
	}
	if table := jitterTable(i.Distribution); table != nil {
		netem.DelayDist = &table
	}
	return netem
}

// netemLimit is how many packets netem may hold, the delayed ones included.
func netemLimit(i network.Impairment) uint32 {
	const most, fewest, typicalBits = 100_000, 8, 8000
	if i.Rate == 0 {
		return most
	}
	held := (time.Duration(i.Delay) + rateBuffer).Seconds() * float64(i.Rate) / typicalBits
	return uint32(max(fewest, min(most, held)))
}

func odds(chance float64) uint32 { return uint32(math.Round(chance * math.MaxUint32)) }

func chance(odds uint32) float64 { return math.Round(float64(odds)/math.MaxUint32*1e6) / 1e6 }

// addBursts adds a loss model to netem's settings. go-tc can neither write one nor read a qdisc
// that has one, so this and reading go round it.
func addBursts(ifindex int, impairment network.Impairment) error {
	attributes, err := dumpNetem(ifindex)
	if err != nil {
		return err
	}
	start, end := burstChances(impairment)
	model, err := binary.Append(nil, binary.NativeEndian, [4]uint32{odds(start), odds(end)})
	if err != nil {
		return err
	}
	loss := nl.NewRtAttr(nl.TCA_NETEM_LOSS|unix.NLA_F_NESTED, nil)
	loss.AddRtAttr(gilbertModel, model)
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(ifindex), Handle: netemHandle, Parent: tc.HandleRoot})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("netem")))
	request.AddData(nl.NewRtAttr(nl.TCA_OPTIONS, append(attributes[nl.TCA_OPTIONS], loss.Serialize()...)))
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func dumpNetem(ifindex int) (map[uint16][]byte, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETQDISC, unix.NLM_F_DUMP)
	request.AddData(&nl.TcMsg{})
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWQDISC)
	if err != nil {
		return nil, err
	}
	for _, message := range messages {
		if header := nl.DeserializeTcMsg(message); int(header.Ifindex) == ifindex && header.Handle == netemHandle {
			return attributesOf(message[nl.SizeofTcMsg:]), nil
		}
	}
	return nil, errors.New("the lane's netem is gone")
}

func attributesOf(data []byte) map[uint16][]byte {
	list, _ := nl.ParseRouteAttr(data) // the kernel wrote it
	byType := map[uint16][]byte{}
	for _, attribute := range list {
		byType[attribute.Attr.Type&nl.NLA_TYPE_MASK] = append([]byte(nil), attribute.Value...)
	}
	return byType
}

// decode reads the start of a kernel structure. One that is absent is zero.
func decode[T any](data []byte) (value T) {
	_, _ = binary.Decode(data, binary.NativeEndian, &value)
	return value
}

func (n netemLane) read() (Reading, error) {
	var attributes map[uint16][]byte
	err := n.ns.Do(func() (err error) {
		attributes, err = dumpNetem(n.ifindex)
		return err
	})
	if err != nil {
		return Reading{}, err
	}
	stats := decode[tc.Stats](attributes[nl.TCA_STATS])
	return Reading{
		Kind: Netem, Settings: readSettings(attributes[nl.TCA_OPTIONS]),
		Passed: uint64(stats.Packets), Dropped: uint64(stats.Drops), Queued: int(stats.Qlen),
	}, nil
}

// readSettings is the reverse of netemSettings, but for the distribution, which the kernel does not tell.
func readSettings(options []byte) network.Impairment {
	fixed := decode[tc.NetemQopt](options)
	rest := attributesOf(options[binary.Size(fixed):])
	i := network.Impairment{
		Loss:      chance(fixed.Loss),
		Duplicate: chance(fixed.Duplicate),
		Delay:     decode[network.Duration](rest[netemLatency]),
		Jitter:    decode[network.Duration](rest[netemJitter]),
		Corrupt:   chance(decode[uint32](rest[nl.TCA_NETEM_CORRUPT])),
		Reorder:   chance(decode[uint32](rest[nl.TCA_NETEM_REORDER])),
		Rate:      8 * max(uint64(decode[uint32](rest[nl.TCA_NETEM_RATE])), decode[uint64](rest[nl.TCA_NETEM_RATE64])),
	}
	if model := decode[[2]uint32](attributesOf(rest[nl.TCA_NETEM_LOSS])[gilbertModel]); model[1] != 0 {
		start, end := float64(model[0]), float64(model[1])
		i.Loss, i.Burst = chance(odds(start/(start+end))), math.Round(math.MaxUint32/end*1e3)/1e3
	}
	return i
}

func (netemLane) release() {}
func (netemLane) close()   {}
