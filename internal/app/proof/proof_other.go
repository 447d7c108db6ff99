//go:build !linux

package proof

import (
	"context"
	"errors"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/trace"
	"github.com/med/med/network"
)

var errNoLab = errors.New("this needs a lab, which needs Linux")

type proofLab struct{}

func (*proofLab) set(context.Context, *playback.State) ([]string, error) { return nil, errNoLab }
func (*proofLab) inject(context.Context, string, string) error           { return errNoLab }
func (*proofLab) close() error                                           { return nil }

func (*proofLab) connect(context.Context, *playback.State, *call, bool) (int, error) {
	return 0, errNoLab
}

func (*proofLab) send(context.Context, string, network.Packet) ([]trace.Path, error) {
	return nil, errNoLab
}
