//go:build !linux

package ops

import (
	"context"
	"errors"

	"github.com/med/med/debugger"
	"github.com/med/med/network"
	"github.com/med/med/replay"
)

var errNoLab = errors.New("this needs a lab, which needs Linux")

type proofLab struct{}

func (*proofLab) set(context.Context, *replay.State) ([]string, error) { return nil, errNoLab }
func (*proofLab) inject(context.Context, string, string) error         { return errNoLab }
func (*proofLab) close() error                                         { return nil }

func (*proofLab) send(context.Context, string, network.Packet) ([]debugger.Path, error) {
	return nil, errNoLab
}

func retold(context.Context, *replay.State) (*replay.State, error) { return nil, errNoLab }
