package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/med/med/monitor"
	"github.com/med/med/traces"
)

// CanGrow returns an error unless the source is a trace, the only kind that is recorded live.
func (s *Source) CanGrow() error {
	if _, ok := s.Playback.Source.(*traces.Reader); !ok {
		return fmt.Errorf("%s is not a trace; only a trace that \"med record\" is writing can be followed", s.Path)
	}
	return nil
}

// Await blocks until the trace has events that the source lacks. It returns false once the
// recording or ctx has ended. It may run beside any method but Grow and Close.
func (s *Source) Await(ctx context.Context) (bool, error) {
	if err := s.CanGrow(); err != nil {
		return false, err
	}
	for _, err := range s.Playback.Source.(*traces.Reader).Follow(ctx, s.Playback.Last) {
		return err == nil, err
	}
	return false, nil
}

// Grow takes in the events that the trace has gained. Players go on from where they stand.
// Nothing else may use the source meanwhile.
func (s *Source) Grow(ctx context.Context) error {
	saved, err := OpenOptions{}.openSaved(ctx, monitor.Input{Path: s.Path})
	if err != nil {
		return err
	}
	old := s.saved
	s.saved, s.Playback.Source = saved, saved.Source
	_, err = s.Playback.Extend(ctx)
	return errors.Join(err, old.Close())
}
