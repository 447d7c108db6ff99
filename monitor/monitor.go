// Package monitor turns every source, live or saved, into events. [Open] reads captures, dumps and
// traces; a [Recording] watches running switches and routers, on Linux.
package monitor

import (
	"context"

	"github.com/med/med/internal/source/input"
	"github.com/med/med/internal/source/watch"
)

// An Input names something saved: a trace, a capture (pcap or pcapng, gzipped or not), a log, a dump or
// a paste, a folder or an archive of dumps, or one of OVN's databases. Its content tells which.
type Input = input.Input

// Saved is one or more inputs, open for reading.
type Saved = input.Saved

// Open opens the inputs as one source, merged by time. The caller closes it.
//
// Nodes of the same name from different machines stay apart, as MACHINE/NAME. A series of
// snapshots or rotated captures of one network share their nodes, and a dump of a switch joins
// that switch's capture.
//
// Open reads each capture through once. Meanwhile it calls progress, if that is not nil, with the
// bytes read so far and their total, and it ends early if ctx does.
func Open(ctx context.Context, progress func(done, total int64), inputs ...Input) (*Saved, error) {
	return input.Open(ctx, progress, inputs...)
}

// A Recording says what to record live, and how much of it to keep. It needs at least one source.
type Recording = watch.Recording

// A Proxy passes the OpenFlow channels of any number of switches on to their controller.
type Proxy = watch.Proxy

// A Status is how a recording stands.
type Status = watch.Status
