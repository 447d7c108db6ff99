package proof

import (
	"context"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/races"
)

// Witnesses says what the witnesses of a report refer to.
type Witnesses struct {
	Recording *playback.Recording
	// Change is nil unless the report is of one.
	Change   *races.Change
	Ordering races.Ordering
}

// State returns the network as a witness meets it.
func (w Witnesses) State(ctx context.Context, witness verdict.Witness) (*playback.State, error) {
	if w.Change != nil {
		return w.Change.State(witness.Order, w.Ordering)
	}
	at, err := w.Recording.ParseTime(witness.At)
	switch {
	case err != nil:
		return nil, err
	case witness.Order == "":
		return w.Recording.At(ctx, at)
	}
	return races.InOrder(ctx, w.Recording, at, witness.Order, w.Ordering)
}

// before returns the state just before a finding that names hosts, or nil if there is none.
func (w Witnesses) before(ctx context.Context, f verdict.Finding) (*playback.State, error) {
	switch {
	case len(f.Impact) == 0:
		return nil, nil
	case w.Change != nil:
		return w.Change.State("none", w.Ordering)
	case !f.From.After(w.Recording.Start):
		return nil, nil
	}
	return w.Recording.At(ctx, playback.Moment{Time: f.From.Add(-time.Nanosecond)})
}

// confirmFully is Confirm, and then lets real connections have the last word if they can.
func (p *Prover) confirmFully(ctx context.Context, before, state *playback.State, f verdict.Finding) (Result, error) {
	proof, err := p.Confirm(ctx, state, f)
	if err != nil || before == nil {
		return proof, err
	}
	confirmed, decisive, reason, err := p.confirmOutage(ctx, before, state, f)
	if decisive {
		proof.Confirmed, proof.Reason = confirmed, reason+"; "+proof.Reason
	}
	return proof, err
}

// Confirm puts each finding to real packets in its witness's state, in several labs at once.
func (w Witnesses) Confirm(ctx context.Context, findings []verdict.Finding) ([]Result, error) {
	const mostLabs = 8
	type trial struct {
		index int
		// before is nil unless hosts were hurt.
		before, state *playback.State
	}
	proofs, trials := make([]Result, len(findings)), make(chan trial)
	group, ctx := errgroup.WithContext(ctx)
	for range min(max(2, runtime.GOMAXPROCS(0)), mostLabs, len(findings)) {
		group.Go(func() (err error) {
			var prover Prover
			defer func() { err = errors.Join(err, prover.Close()) }()
			for t := range trials {
				if proofs[t.index], err = prover.confirmFully(ctx, t.before, t.state, findings[t.index]); err != nil {
					break
				}
			}
			return err
		})
	}
	group.Go(func() error {
		defer close(trials)
		for i, f := range findings {
			if proofs[i].Reason = whyNotTried(f); proofs[i].Reason != "" {
				continue
			}
			state, err := w.State(ctx, f.Witness)
			if err != nil {
				return err
			}
			before, err := w.before(ctx, f)
			if err != nil {
				return err
			}
			select {
			case trials <- trial{i, before, state}:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	return proofs, group.Wait()
}
