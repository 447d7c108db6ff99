package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/codec/faultspec"
	"github.com/med/med/internal/fault/inject"
	"github.com/med/med/internal/lab/emulate"
	"github.com/med/med/network"
)

type replayFlags struct {
	labFlags
	playing  emulate.Playing
	scenario string
	ports    []string
}

func newReplayCommand() *cobra.Command {
	var flags replayFlags
	cmd := &cobra.Command{
		Use:     "replay SOURCE [-- COMMAND]",
		GroupID: groupRebuild,
		Short:   "Play a span of time with real packets, while a command or a shell runs",
		Long: `Replay builds the network as "med emulate" does, at --since, and starts COMMAND. It then makes each
recorded change and fault at its moment, and stays at --until. With --controller it plays the old
controller's messages too; to test a controller, use "med rehearse".

` + labHelp + "\n\n" + sourceHelp + "\n" + timeHelp,
		Example: `  med replay outage.med --since 15:20:25 -- med exec h13 ping -c20 192.0.2.9
  med replay outage.med --speed 10 --samples
  med replay outage.med --scenario device-failure --on a8:3 -- ./load-test`,
		Args: labArgs,
		RunE: flags.run,
	}
	flags.register(cmd)
	flags.registerSpan(cmd)
	cmd.Flags().Float64Var(&flags.playing.Speed, "speed", 1, "play `N` times as fast as recorded")
	cmd.Flags().BoolVar(&flags.playing.Samples, "samples", false, "send the sampled packets again, at their moments")
	cmd.Flags().StringVar(&flags.scenario, "scenario", "", "lay the faults of a `SCENARIO` of \"med frack run\" over the replay")
	cmd.Flags().StringArrayVar(&flags.ports, "on", nil, "the `NODE:PORT` that the scenario acts on, if it names none (repeatable)")
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, args []string) error {
	if speed := f.playing.Speed; !(speed > 0) || math.IsInf(speed, 0) {
		return errors.New("--speed must be a number above 0")
	}
	overlay, err := f.loadOverlay()
	if err != nil {
		return err
	}
	if err := gainLabPrivileges(cmd); err != nil {
		return err
	}
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	since, until, err := f.span(source)
	if err != nil {
		return err
	}
	if f.playing.Until = until; f.since == "" {
		since.Time = source.FirstSnapshot(until)
	} else if since.Time.Before(source.Start) {
		since.Time = source.Start
	}
	if f.options.Controller != "" {
		warn(cmd, `replay also plays the old controller's recorded messages; "med rehearse" plays only the outside events to yours`)
	}
	s, err := f.startSession(cmd, source, since)
	if err != nil {
		return err
	}
	play := func(ctx context.Context) error {
		err := s.Play(ctx, f.playing)
		if err == nil && isTerminal(cmd.ErrOrStderr()) {
			fmt.Fprintf(cmd.ErrOrStderr(), "The replay has reached %s, and stays there.\n", formatTime(s.Moment().Time))
		}
		return err
	}
	if overlay == nil {
		return s.run(args[1:], play)
	}
	plan, err := overlay.plan(s.Names())
	if err != nil {
		return errors.Join(err, s.Close())
	}
	return s.run(args[1:], play, func(ctx context.Context) error {
		return inject.PlayPlan(ctx, plan, f.playing.Speed, func(node string) (string, inject.Options) {
			return node, inject.Options{Locate: s.Locate(node), HoldDown: s.HoldDown}
		})
	})
}

// An overlay is a scenario, and the ports that it acts on in place of its own.
type overlay struct {
	*faultspec.Scenario
	flags faultspec.Values
}

func (f *replayFlags) loadOverlay() (*overlay, error) {
	if f.scenario == "" && len(f.ports) > 0 {
		return nil, errors.New("--on needs --scenario")
	} else if f.scenario == "" {
		return nil, nil
	}
	scenario, err := faultspec.Load(f.scenario)
	o := &overlay{scenario, faultspec.Values{}}
	for _, text := range f.ports {
		if err := new(network.Endpoint).UnmarshalText([]byte(text)); err != nil {
			return nil, fmt.Errorf("--on: %w", err)
		}
		o.flags["iface"] = faultspec.Value{Texts: f.ports}
	}
	return o, err
}

func (o *overlay) plan(lab faultspec.Lab) (*faultspec.Plan, error) {
	plan, err := o.Plan(o.flags, lab)
	if errors.Is(err, faultspec.ErrNoPlace) || err == nil && slices.ContainsFunc(slices.Concat(plan.Steps...), func(f network.Fault) bool { return f.Node == "" }) {
		return nil, errors.New("the scenario does not say where it acts; give --on NODE:PORT")
	}
	return plan, err
}
