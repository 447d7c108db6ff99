package recorder

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

const (
	tendEvery = 100 * time.Millisecond
	// indexSpell is how long indexing goes on before the limits are looked at again.
	indexSpell = 250 * time.Millisecond
	// restAfterError keeps a full disk from being tried all the time.
	restAfterError = 2 * time.Second
	// lastWork bounds the indexing after the recording has ended. Readers do without an index.
	lastWork = 10 * time.Second
	// These bound the search for open findings before a drop. A file that is nearly full cannot wait long.
	checkWhenOld, checkWhenFull, checkPerMiB = 10 * time.Minute, time.Second, 100 * time.Millisecond
	// Readers that paused for readersGone are taken to have finished, and none is waited for
	// longer than readersPatience.
	readersGone, readersPatience = 2 * time.Second, time.Minute
)

// Limits say how much history a trace keeps. Each may be left zero.
type Limits struct {
	Keep    time.Duration
	MaxSize int64
	// Beginnings returns when the findings began that are open at a moment, so that a drop can keep
	// them. With an error, the times are the best that it knows.
	Beginnings func(context.Context, *playback.Recording, playback.Moment) ([]time.Time, error)
	// Sent returns the last event that is safe elsewhere. Later ones are kept whatever their age.
	Sent func() uint64
}

// Keep indexes a trace and holds it to its limits until ctx ends, and then finishes.
func Keep(ctx context.Context, trace *store.Writer, limits Limits, now func() time.Time, warn func(format string, args ...any)) {
	k := &keeper{Limits: limits, trace: trace, file: store.FileOf(trace), now: now, warn: warn}
	k.run(ctx.Done())
}

// A keeper indexes a trace as it grows, and drops its oldest history. A drop makes the index
// worthless, so each takes a good part at once.
type keeper struct {
	trace *store.Writer
	file  *tracefile.File
	Limits
	now  func() time.Time
	warn func(format string, args ...any)

	identity uint64            // of the file that the rest is about
	indexer  *playback.Indexer // nil if it must be made anew
	indexed  uint64
	// floor is the bytes in use when a drop could not make room. Another is futile until they grow.
	floor int64
	// nextAging is when to look for old events again.
	nextAging time.Time
}

// run works until done is closed, and then finishes.
func (k *keeper) run(done <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		<-done
		time.AfterFunc(lastWork, cancel)
	}()
	for rest := tendEvery; ; {
		select {
		case <-time.After(rest):
			rest = k.tend(ctx)
		case <-done:
			for k.tend(ctx) == 0 {
				continue
			}
			if k.indexer != nil {
				_ = k.indexer.Close() // an index is a cache
			}
			return
		}
	}
}

// tend does a spell of work, and returns how long to rest.
func (k *keeper) tend(ctx context.Context) time.Duration {
	if identity := k.file.Header().Identity; identity != k.identity {
		k.identity, k.indexer, k.floor = identity, nil, 0
	}
	dropped, err := k.trim(context.WithoutCancel(ctx)) // the limits hold at the end, however long that takes
	if err != nil {
		k.warn("cannot drop old history: %v", err)
		return restAfterError
	}
	if dropped {
		return 0
	}
	if err := k.index(ctx); err != nil {
		k.indexer = nil
		if ctx.Err() == nil && k.file.Displaced() == nil && !errors.Is(err, store.ErrReplaced) {
			k.warn("cannot index the trace, so seeking in it may be slow: %v", err)
		}
		return restAfterError
	}
	if k.indexed < k.trace.Span().Last {
		return 0
	}
	return tendEvery
}

func (k *keeper) index(ctx context.Context) (err error) {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if k.indexer == nil {
		k.indexed = k.trace.Span().Last
		if k.indexer, err = playback.NewIndexer(ctx, prefix{k.trace, k.indexed}, k.file); err != nil {
			return err
		}
	}
	start := time.Now()
	for e, err := range k.trace.Events(k.indexed) {
		if err == nil {
			err = k.indexer.Add(e)
		}
		if k.indexed = e.ID; err != nil || e.ID%1024 == 0 && time.Since(start) > indexSpell {
			return err
		}
	}
	return nil
}

// A prefix is a growing source as it was when last was its last event.
type prefix struct {
	store.Source
	last uint64
}

func (p prefix) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for e, err := range p.Source.Events(after) {
			if e.ID > p.last || !yield(e, err) {
				return
			}
		}
	}
}

// trim drops history if a limit asks for that, and reports whether it did.
func (k *keeper) trim(ctx context.Context) (bool, error) {
	header := k.file.Header()
	oldest := max(header.First, header.Base+1) // of the events that are not a dropped history's state
	if k.MaxSize > 0 {
		// The last quarter is for what arrives during a drop, and for pages too scattered to use.
		size, used := k.file.Size()
		if used > max(k.MaxSize*3/4, k.floor+k.MaxSize/8) && oldest <= header.Last {
			return k.makeRoom(ctx, oldest, header.Last, used)
		}
		if size > k.MaxSize && used < size*7/8 {
			return false, k.file.Shrink()
		}
	}
	if k.Keep > 0 && time.Now().After(k.nextAging) {
		return k.age(ctx, oldest)
	}
	return false, nil
}

// makeRoom drops so many events that the rest, if all were of one size, would take three eighths of
// the limit.
func (k *keeper) makeRoom(ctx context.Context, oldest, last uint64, used int64) (bool, error) {
	share := float64(k.MaxSize) * 3 / 8 / float64(used)
	through := last - uint64(share*float64(last-oldest))
	dropped, err := k.drop(ctx, playback.Moment{Event: through}, min(checkWhenFull+time.Duration(k.MaxSize>>20)*checkPerMiB, checkWhenOld))
	if k.floor = 0; err == nil && (!dropped || through == last) {
		if _, k.floor = k.file.Size(); k.floor > k.MaxSize*3/4 {
			k.warn("the network's state alone nearly fills the size limit; raise it to keep any history")
		}
	}
	return dropped, err
}

// age drops what is older than keep, once the oldest event is older by an eighth more.
func (k *keeper) age(ctx context.Context, oldest uint64) (bool, error) {
	cutoff, slack := k.now().Add(-k.Keep), k.Keep/8
	for e, err := range k.trace.Events(oldest - 1) {
		if err != nil {
			return false, err
		}
		overdue := cutoff.Sub(e.Time) - slack
		if overdue < 0 {
			k.nextAging = time.Now().Add(-overdue)
			break
		}
		if time.Since(k.file.LastRead()) < readersGone && overdue < min(slack, readersPatience) {
			break
		}
		k.nextAging = time.Now().Add(slack)
		if k.Sent != nil {
			for unsent, err := range k.trace.Events(k.Sent()) {
				if err != nil || !unsent.Time.After(cutoff) {
					return false, err
				}
				break
			}
		}
		return k.drop(ctx, playback.Moment{Time: cutoff}, min(max(slack, checkWhenFull), checkWhenOld))
	}
	return false, nil
}

// drop replaces the events up to a moment by the state that they led to, if their ids suffice.
func (k *keeper) drop(ctx context.Context, at playback.Moment, patience time.Duration) (bool, error) {
	recording, err := playback.Open(ctx, k.trace, playback.Options{})
	if err != nil {
		return false, err
	}
	var beginnings []time.Time
	if k.Beginnings != nil {
		checking, cancel := context.WithTimeout(ctx, patience)
		if beginnings, err = k.Beginnings(checking, recording, at); err != nil {
			k.warn("%v", err)
		}
		cancel()
	}
	state, through, err := recording.Opening(ctx, at, beginnings)
	if err != nil || len(state) == 0 || uint64(len(state)) > through || through <= k.file.Header().Base {
		return false, err
	}
	k.indexer = nil
	return true, k.trace.Drop(through, state)
}
