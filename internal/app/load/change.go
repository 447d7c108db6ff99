package load

import (
	"context"
	"fmt"
	"os"

	"github.com/med/med/internal/codec/changefile"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/races"
)

// Change reads a change to a state: a change file, or a folder of the dumps that are wanted.
func Change(ctx context.Context, from *playback.State, path string, options Options) (change *races.Change, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		change, err = changeTo(ctx, from, path, options)
		if err != nil {
			return nil, err
		}
	} else if file, form, node, err := races.ChangeFile(from.Network(), path); err == nil && form == changefile.FlowDump {
		if change, err = changeOneSwitch(ctx, from, file.Name, node.Name, options); err != nil {
			return nil, err
		}
	} else if change, err = races.ReadChange(from, path); err != nil {
		return nil, err
	}
	const most = 20
	for i, warning := range change.Warnings() {
		if options.Warn == nil || i > most {
			break
		} else if i == most {
			warning = fmt.Sprintf("%s: %d more warnings", path, len(change.Warnings())-most)
		}
		options.Warn(warning)
	}
	return change, nil
}

// changeOneSwitch returns the change that gives a switch the flows of a dump, as ovs-ofctl replace-flows would.
func changeOneSwitch(ctx context.Context, from *playback.State, path, node string, options Options) (*races.Change, error) {
	wanted, err := End(ctx, path, options)
	if err != nil {
		return nil, err
	}
	wanted.Network().Nodes[0].Name = node // a single dump names its node after itself
	return races.ChangeTo(from, wanted)
}

func changeTo(ctx context.Context, from *playback.State, folder string, options Options) (*races.Change, error) {
	options.strict = true
	wanted, err := End(ctx, folder, options)
	if err != nil {
		return nil, err
	}
	change, err := races.ChangeTo(from, wanted)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", folder, err)
	}
	return change, nil
}
