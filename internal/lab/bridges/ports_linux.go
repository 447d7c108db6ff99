package bridges

import (
	"context"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/flow"
)

// settable are the bits of a port's configuration that a port-mod sets. PortDown follows the interface.
const settable = flow.NoSTP | flow.NoReceive | flow.NoReceiveSTP | flow.NoFlood | flow.NoForward | flow.NoPacketIn

type portState struct {
	config  flow.PortConfig
	carrier bool
}

func (b *Bridge) describePorts(ctx context.Context) (map[uint32]flow.Port, error) {
	replies, err := b.ask(ctx, b.versions[0], &openflow.PortDescRequest{Port: flow.PortAny})
	ports := map[uint32]flow.Port{}
	for _, reply := range replies {
		if part, ok := reply.(*openflow.PortDescReply); ok {
			for _, port := range part.Ports {
				ports[port.Number] = port
			}
		}
	}
	return ports, err
}

// setPorts configures the ports that have changed, and waits until the switch sees their carriers.
func (b *Bridge) setPorts(ctx context.Context, p *plan.Plan, planned *plan.Bridge) (changed bool, err error) {
	configs, carriers := map[uint32]flow.PortConfig{}, map[uint32]bool{}
	for _, port := range planned.Ports {
		held, ok := b.ports[port.Port]
		want := portState{port.Config & settable, port.Kind == plan.Veth && p.Links[port.Near].Up && p.Links[port.Far].Up}
		if !ok || held.state != nil && *held.state == want {
			continue
		}
		if held.state != nil && held.state.config != want.config || held.state == nil && want.config != 0 {
			configs[port.Port] = want.config
		}
		// A port that was just attached has its carrier already.
		if held.state != nil && held.state.carrier != want.carrier {
			carriers[port.Port] = want.carrier
		}
		held.state = &want
		b.ports[port.Port] = held
	}
	if err := b.Configure(ctx, configs, settable); err != nil {
		return false, err
	}
	return len(configs)+len(carriers) > 0, b.awaitCarriers(ctx, carriers)
}

func (b *Bridge) awaitCarriers(ctx context.Context, carriers map[uint32]bool) error {
	// The user may have set a link down meanwhile.
	for deadline := time.Now().Add(3 * time.Second); len(carriers) > 0 && time.Now().Before(deadline); {
		ports, err := b.describePorts(ctx)
		if err != nil {
			return err
		}
		for number, want := range carriers {
			if port, ok := ports[number]; !ok || want == (port.State&flow.LinkDown == 0) {
				delete(carriers, number)
			}
		}
	}
	return nil
}

// Configure sets the masked bits of some ports' configuration.
func (b *Bridge) Configure(ctx context.Context, configs map[uint32]flow.PortConfig, mask flow.PortConfig) error {
	if len(configs) == 0 {
		return nil
	}
	ports, err := b.describePorts(ctx)
	if err != nil {
		return err
	}
	var mods []any
	for number, config := range configs {
		if port, ok := ports[number]; ok {
			mods = append(mods, &flow.PortMod{Port: number, MAC: port.MAC, Config: config, Mask: mask})
		}
	}
	_, err = b.ask(ctx, openflow.V10, mods...) // later versions lack some of the bits
	return err
}
