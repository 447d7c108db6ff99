package load

import (
	"context"
	"errors"
	"fmt"

	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/store"
)

// CanGrow returns an error unless the source is a trace, the only kind that is recorded live.
func (s *Source) CanGrow() error {
	if _, ok := s.Source.(*store.Reader); !ok {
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
	for _, err := range s.Source.(*store.Reader).Follow(ctx, s.Last) {
		return err == nil, err
	}
	return false, nil
}

// Grow takes in the events that the trace has gained. Players go on from where they stand.
// Nothing else may use the source meanwhile.
func (s *Source) Grow(ctx context.Context) error {
	saved, err := Options{}.OpenSaved(ctx, input.Input{Path: s.Path})
	if err != nil {
		return err
	}
	old := s.saved
	s.saved, s.Source = saved, saved.Source
	_, err = s.Extend(ctx)
	return errors.Join(err, old.Close())
}
