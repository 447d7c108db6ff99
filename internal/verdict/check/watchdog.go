package check

import (
	"context"
	"errors"
	"runtime/debug"
	"runtime/metrics"

	"github.com/med/med/internal/packet/bdd"
)

var errMemory = errors.New("the check takes too much memory")

// pastLimit reports whether an error says that a check has outgrown one of its limits.
func pastLimit(err error) bool { return errors.Is(err, bdd.ErrTooLarge) || errors.Is(err, errMemory) }

// A watchdog ends a piece of work once its context is done or the process is near its memory limit,
// which is that of the Go runtime. It also shows that a long one goes on.
type watchdog struct {
	ctx      context.Context
	progress func(share float64)
	polls    int
}

func (w *watchdog) begin(ctx context.Context, progress func(float64)) {
	*w = watchdog{ctx: ctx, progress: progress}
}

// check may be called from any goroutine.
func (w *watchdog) check() error {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	// The diagrams grow by doubling, and need room for that.
	if live[0].Value.Uint64() > uint64(debug.SetMemoryLimit(-1))/2 {
		return errMemory
	}
	return w.ctx.Err()
}

// poll is check for work whose length is not known, so its progress only nears the end.
func (w *watchdog) poll() error {
	const often, half = 32, 1000
	if w.polls++; w.progress != nil && w.polls%often == 0 {
		w.progress(float64(w.polls) / float64(w.polls+half))
	}
	return w.check()
}
