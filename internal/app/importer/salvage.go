package importer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/store"
)

// salvage returns the inputs with a sound copy in place of each damaged trace. The copies are in a new
// folder within parent, which the caller removes.
func salvage(ctx context.Context, inputs []input.Input, parent string, options Options) (_ []input.Input, folder string, err error) {
	if folder, err = os.MkdirTemp(parent, ".med-import-"); err != nil {
		return nil, "", err
	}
	inputs = slices.Clone(inputs)
	for i, in := range inputs {
		if !isDamaged(in.Path) {
			continue
		}
		inputs[i].Path = filepath.Join(folder, strconv.Itoa(i), filepath.Base(in.Path)) // its name may name its machine
		if err := options.copyIntact(ctx, in.Path, inputs[i].Path); err != nil {
			return nil, folder, err
		}
	}
	return inputs, folder, nil
}

func isDamaged(path string) bool {
	trace, err := store.Open(path)
	if err == nil {
		defer trace.Close()
		for _, err = range trace.Events(0) {
			continue
		}
	}
	return errors.Is(err, store.ErrDamaged)
}

func (o Options) copyIntact(ctx context.Context, from, to string) error {
	intact, err := store.Salvage(ctx, from)
	if err != nil {
		return err
	}
	defer intact.Close()
	if err := os.Mkdir(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	o.NoCheckpoints = true
	span, err := o.writeTrace(ctx, to, intact.Events(0))
	if err == nil && o.Warn != nil {
		o.Warn(fmt.Sprintf("%s is damaged: %d of about %d events are lost, and gaps stand in their place", from, intact.Lost, span.Last+intact.Lost))
	}
	return err
}
