package playback

import (
	"context"
	"slices"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

// An Indexer keeps the survey and checkpoints of a trace in its cache while the trace is written.
// Its memory depends on the size of the network, and not on the length of the trace.
type Indexer struct {
	cache  tracefile.Cache
	survey *survey
	stored uint64 // the id that the survey is stored under
	// The player lags behind the survey, since it must know which messages will be refused.
	player  *Player // nil once an event could not be played
	backlog backlog

	// Amounts of work, as workOf counts it.
	waiting, played int
	spacing, lag    int
	interval        int // from the last checkpoint to the next
}

// workOf is the cost of playing an event, in flow-mods.
func workOf(e *store.Event) int { return 1 + len(e.Data)/128 }

// NewIndexer returns an indexer that has read the events which source holds already, if it is not nil.
func NewIndexer(ctx context.Context, source store.Source, cache tracefile.Cache) (*Indexer, error) {
	const spacing = 80_000 // a seek plays half as many on average, in less than a tenth of a second
	x := &Indexer{cache: cache, survey: loadSurvey(cache), spacing: spacing, interval: spacing, lag: maxUnanswered}
	x.stored = x.survey.Last
	x.player = x.survey.nearestCheckpoint(cache, Moment{})
	x.survey.Checkpoints = slices.DeleteFunc(x.survey.Checkpoints, func(c checkpoint) bool { return c.At.Event > x.player.Event })
	after := min(x.player.Event, x.survey.resumeAfter())
	if source == nil {
		return x, nil
	}
	var pace pacer
	for e, err := range source.Events(after) {
		if err == nil {
			err = pace.tick(ctx)
		}
		if err == nil {
			err = x.Add(e)
		}
		if err != nil {
			return nil, err
		}
	}
	return x, nil
}

// Add takes the next event, with the ID and Time that it has in the trace. It keeps the event's Data
// for a while. Errors are the cache's: at an event that makes no sense, indexing just ends.
func (x *Indexer) Add(e store.Event) error {
	if x.player == nil {
		return nil
	}
	if err := x.survey.add(&e); err != nil {
		x.player, x.backlog = nil, backlog{}
		return nil //nolint:nilerr // readers meet the same event, and report it
	}
	if e.ID <= x.player.Event {
		return nil
	}
	x.backlog.push(&e)
	x.waiting += workOf(&e)
	for x.player != nil && (x.waiting > x.lag && x.backlog.length > 1 || e.Time.Sub(x.backlog.first().Time) > answerTime) {
		if err := x.playOne(); err != nil {
			return err
		}
	}
	return nil
}

func (x *Indexer) playOne() error {
	e := x.backlog.first()
	if x.played >= x.interval && !x.player.joins(e.Event) {
		if err := x.checkpoint(); err != nil {
			return err
		}
	}
	if _, err := x.player.play(e, func() bool { return true }); err != nil {
		x.player, x.backlog = nil, backlog{}
		return nil //nolint:nilerr // readers meet the same event, and report it
	}
	x.waiting, x.played = x.waiting-workOf(e.Event), x.played+workOf(e.Event)
	x.backlog.pop()
	return nil
}

func (x *Indexer) checkpoint() error {
	p := x.player
	rules := p.Network.Size()
	x.played, x.interval = 0, max(x.spacing, rules)
	blob, err := p.save()
	if err != nil {
		return err
	}
	x.survey.Checkpoints = append(x.survey.Checkpoints, checkpoint{p.at, p.Refusals})
	// A network never forgets a list of actions, but one that is restored knows only those in use.
	if p.Network.Programs() > 2*x.interval {
		if x.player, err = x.survey.restore(blob); err != nil {
			return err
		}
	}
	// Readers pass over a checkpoint that the survey lists and the cache lacks.
	if err := x.storeSurvey(); err != nil {
		return err
	}
	return x.cache.Put(checkpointBlob, p.Event, blob)
}

func (x *Indexer) storeSurvey() error {
	s, old := x.survey, x.stored
	s.settle()
	blob, err := seal(s)
	if err != nil {
		return err
	}
	if err := x.cache.Put(surveyBlob, s.Last, blob); err != nil {
		return err
	}
	if x.stored = s.Last; old == 0 || old == s.Last {
		return nil
	}
	return x.cache.Delete(surveyBlob, old)
}

// Close stores the survey, and the last checkpoints. It does not close the cache.
func (x *Indexer) Close() error {
	// What no checkpoint will follow need not be played.
	for x.player != nil && x.backlog.length > 0 && x.played+x.waiting >= x.interval {
		if err := x.playOne(); err != nil {
			return err
		}
	}
	if x.player == nil || x.survey.Last == 0 {
		return nil
	}
	x.player, x.backlog = nil, backlog{}
	return x.storeSurvey()
}
