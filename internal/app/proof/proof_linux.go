package proof

import (
	"context"
	"time"

	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

// A proofLab that is sent single packets has no hosts, so that it holds no packet but the one in question.
type proofLab struct{ lab *emulate.Lab }

func (p *proofLab) set(ctx context.Context, state *playback.State) (omissions []string, err error) {
	if p.lab == nil {
		p.lab, err = emulate.Build(ctx, state, emulate.Options{NoHosts: true})
	} else {
		err = p.lab.Set(ctx, state)
	}
	if err != nil {
		return nil, err
	}
	return p.lab.Omissions(), nil
}

// connect makes a call in a state, in a lab with hosts, and returns how many of its connections work.
// It waits longer for those that are expected to.
func (p *proofLab) connect(ctx context.Context, state *playback.State, c *call, expected bool) (established int, err error) {
	if p.lab == nil {
		p.lab, err = emulate.Build(ctx, state, emulate.Options{})
	} else {
		err = p.lab.Set(ctx, state)
	}
	if err != nil {
		return 0, err
	}
	call := emulate.Call{Client: emulate.Party(c.client), Port: c.port, Ports: c.ports, Count: c.count, Patience: 700 * time.Millisecond}
	if expected {
		call.Patience = 3500 * time.Millisecond
	}
	for _, server := range c.servers {
		call.Servers = append(call.Servers, emulate.Party(server))
	}
	return p.lab.Connect(ctx, call)
}

// send returns at least one path.
func (p *proofLab) send(ctx context.Context, node string, packet network.Packet) ([]trace.Path, error) {
	sent, err := p.lab.Send(ctx, node, packet)
	paths := make([]trace.Path, len(sent))
	for i, path := range sent {
		paths[i] = trace.Path{Outcome: trace.Outcome(path.Outcome), Reason: path.Reason, Packet: path.Packet}
		for _, hop := range path.Hops {
			described := trace.Hop{Node: hop.Node, InPort: hop.InPort, Rules: append([]network.Rule{}, hop.Rules...)}
			if hop.OutPort != "" {
				described.OutPort = &hop.OutPort
			}
			paths[i].Hops = append(paths[i].Hops, described)
		}
	}
	return paths, err
}

func (p *proofLab) inject(ctx context.Context, node, update string) error {
	return p.lab.Inject(ctx, node, update)
}

func (p *proofLab) close() error {
	if p.lab == nil {
		return nil
	}
	return p.lab.Close()
}
