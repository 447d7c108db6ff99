// Package capture reads the OpenFlow connections in pcap and pcapng files as events.
//
// An event bears its switch's final name, which the capture may reveal only late, so there are two
// passes. A survey finds the connections that carry OpenFlow, their switches, and the bytes that
// were never captured. A reading then knows at once whether a missing segment is worth waiting for.
// Neither holds more in memory for a larger file.
package capture

import (
	"context"
	"errors"
	"iter"
	"os"
	"slices"
	"sync"

	"github.com/med/med/internal/store"
)

// A capture within these bounds keeps its events in memory, so that only its first reading costs.
const (
	smallBytes  = 16 << 20
	smallEvents = 200_000
)

// A Capture is a [store.Source] of Connect, ToSwitch, FromSwitch, Gap and Disconnect events. It
// holds no file open between readings.
type Capture struct {
	files    []*extent
	channels []*channel
	warnings []string

	once   sync.Once
	events []store.Event // all of them, or nil
}

// Open surveys files. Those that hold parts of the same connections, as rotated files do, become
// one Capture, so that nothing is lost between them or counted twice. Among several files, one
// with no OpenFlow in it is only warned of.
//
// Progress is told how many bytes have been read, and of how many.
func Open(ctx context.Context, files []File, progress func(done, total int64)) (captures []*Capture, warnings []string, err error) {
	o := opener{progress: progress}
	var empty error
	extents := make([]*extent, len(files))
	for i, file := range files {
		extents[i] = &extent{File: file, packets: -1}
	}
	o.expect(extents)
	for _, e := range extents {
		c, err := o.open(ctx, []*extent{e})
		switch {
		case errors.Is(err, ErrNoOpenFlow):
			empty = errors.Join(empty, err)
			warnings = append(warnings, err.Error())
		case err != nil:
			return nil, nil, err
		default:
			captures = append(captures, c)
		}
	}
	if len(captures) == 0 {
		return nil, nil, empty
	}
	if captures, err = o.join(ctx, captures); err != nil {
		return nil, nil, err
	}
	for _, c := range captures {
		warnings = append(warnings, c.warnings...)
	}
	return captures, warnings, nil
}

// An opener runs surveys, and adds up their progress.
type opener struct {
	progress    func(done, total int64)
	done, total int64
}

func (o *opener) expect(files []*extent) {
	for _, file := range files {
		if info, err := os.Stat(file.Path); err == nil { // Opening it reports the error.
			o.total += info.Size()
		}
	}
}

func (o *opener) open(ctx context.Context, files []*extent) (*Capture, error) {
	before := o.done
	s, err := runSurvey(ctx, files, func(done int64) {
		o.done = min(before+done, o.total)
		o.progress(o.done, o.total)
	})
	if err != nil {
		return nil, err
	}
	if len(s.channels) == 0 {
		return nil, s.whyEmpty(files[0])
	}
	identify(s.channels)
	return &Capture{files: files, channels: s.channels, warnings: s.warnings(files)}, nil
}

// join surveys together the captures that share a connection.
func (o *opener) join(ctx context.Context, captures []*Capture) ([]*Capture, error) {
	var groups [][]*Capture
	for _, c := range captures {
		group := []*Capture{c}
		groups = slices.DeleteFunc(groups, func(other []*Capture) bool {
			related := slices.ContainsFunc(other, c.sharesConnection)
			if related {
				group = append(slices.Clone(other), group...)
			}
			return related
		})
		groups = append(groups, group)
	}
	joined := make([]*Capture, len(groups))
	for i, group := range groups {
		if joined[i] = group[0]; len(group) == 1 {
			continue
		}
		var files []*extent
		for _, c := range group {
			files = append(files, c.files...)
		}
		slices.SortStableFunc(files, func(a, b *extent) int { return a.start.Compare(b.start) })
		o.expect(files)
		var err error
		if joined[i], err = o.open(ctx, files); err != nil {
			return nil, err
		}
	}
	return joined, nil
}

func (c *Capture) sharesConnection(other *Capture) bool {
	byEnds := map[tuple][]*channel{}
	for _, ch := range c.channels {
		byEnds[ch.ends] = append(byEnds[ch.ends], ch)
	}
	return slices.ContainsFunc(other.channels, func(ch *channel) bool {
		return slices.ContainsFunc(byEnds[ch.ends], ch.adjoins)
	})
}

// adjoins reports whether two channels between the same ends, from different files, are parts of
// one connection: their sequence numbers meet or nearly meet in both directions.
func (c *channel) adjoins(other *channel) bool {
	const slack = 1 << 20
	for i, mine := range c.halves {
		theirs := other.halves[i]
		ahead := int64(int32(theirs.zero + uint32(theirs.whole.start) - mine.zero - uint32(mine.whole.start)))
		if ahead > mine.whole.end-mine.whole.start+slack || -ahead > theirs.whole.end-theirs.whole.start+slack {
			return false
		}
	}
	return true
}

// First returns the capture's earliest file.
func (c *Capture) First() File { return c.files[0].File }

// Events yields the events whose ID is above after.
func (c *Capture) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		if c.once.Do(c.keepIfSmall); c.events == nil {
			read(c.files, c.channels, after, yield)
			return
		}
		for _, event := range c.events[min(after, uint64(len(c.events))):] {
			if !yield(event, nil) {
				return
			}
		}
	}
}

func (c *Capture) keepIfSmall() {
	var size int64
	for _, ch := range c.channels {
		for _, h := range ch.halves {
			size += h.whole.end - h.whole.start
		}
	}
	if size > smallBytes {
		return
	}
	const usualMessage = 88
	c.events = make([]store.Event, 0, min(max(size, 0)/usualMessage, smallEvents))
	read(c.files, c.channels, 0, func(event store.Event, err error) bool {
		if c.events = append(c.events, event); err != nil || len(c.events) > smallEvents {
			c.events = nil
		}
		return c.events != nil
	})
}
