// Package collector makes one trace of the traces of many recorders, through NATS JetStream.
//
// A Sender publishes its recorder's events in batches, each with the events' IDs and the time up to
// which nothing more will come. The collector puts them in order by that time, and commits them together
// with the ID that it has reached for each recorder. The IDs alone make each event arrive once: a batch
// may be published or read twice, and one that the broker lost is asked for again.
package collector

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
)

// DefaultStream names the stream, unless several fleets share a cluster.
const DefaultStream = "MED"

// A Link is the way to a broker.
type Link struct {
	// URL lists its addresses, with commas between them.
	URL     string
	Stream  string
	Options []nats.Option
}

var streamName = regexp.MustCompile(`^[\w-]{1,64}$`)

// connect returns at once, and goes on trying for as long as the connection is open.
func (l Link) connect(name string, more ...nats.Option) (*nats.Conn, error) {
	if !streamName.MatchString(l.Stream) {
		return nil, fmt.Errorf("a stream's name has only letters, digits, - and _, unlike %q", l.Stream)
	}
	const pause = 200 * time.Millisecond
	options := append([]nats.Option{
		nats.Name(name), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(pause), nats.ReconnectJitter(pause, pause), nats.ReconnectBufSize(-1),
		nats.PingInterval(2 * time.Second), nats.FlusherTimeout(10 * time.Second),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the request that it concerns fails
	}, l.Options...)
	return nats.Connect(l.URL, append(options, more...)...)
}

// The subjects of a stream. It stores those of batches and ticks.
func (l Link) batches(recorder string) string { return "med." + l.Stream + ".events." + recorder }
func (l Link) ticks() string                  { return "med." + l.Stream + ".tick" }
func (l Link) hellos() string                 { return "med." + l.Stream + ".hello" }

// RecorderSubjects are all that a recorder needs to publish to.
func RecorderSubjects() []string { return []string{"med.*.events.*", "med.*.hello"} }

// An identity says whose events these are.
type identity struct {
	// Recorder is the same for each run of one recorder, and Trace for as long as its IDs go on.
	Recorder string `json:"recorder"`
	Trace    uint64 `json:"trace"`
}

// An envelope is the first line of a message. The rest is a batch of events, as store.Encode lays them
// out and compressed, or one part of that.
type envelope struct {
	identity
	Machine string `json:"machine"`
	// After is the ID before the batch's first, and Count how many it has: none, in a heartbeat.
	After uint64 `json:"after"`
	Count uint64 `json:"count,omitempty"`
	// The events from Oldest to Base stand for history that the recorder has dropped.
	Oldest uint64 `json:"oldest,omitempty"`
	Base   uint64 `json:"base,omitempty"`
	// Through is the time up to which there are no more events, and Sent is now, by the recorder's clock.
	Through int64 `json:"through"`
	Sent    int64 `json:"sent"`
	// Clock is nil until the collector has answered a hello.
	Clock *reading `json:"clock,omitempty"`
	Part  int      `json:"part,omitempty"`
	More  bool     `json:"more,omitempty"`
	// Down says why one of the recorder's sources sees nothing.
	Down string `json:"down,omitempty"`
}

// A reading is what must be added to a recorder's clock to get the collector's, give or take Error.
type reading struct {
	Offset time.Duration `json:"offset"`
	Error  time.Duration `json:"error"`
}

// measure takes a round trip that began and ended at two of the recorder's times, and had the
// collector's in between. It keeps the old reading while that is more exact and may still be true.
func measure(old *reading, began, collector, ended time.Time) *reading {
	half := max(ended.Sub(began)/2, 0)
	r := &reading{Offset: collector.Sub(began) - half, Error: half}
	if old != nil && old.Error <= r.Error && (old.Offset-r.Offset).Abs() <= old.Error+r.Error {
		return old
	}
	if r.Offset.Abs() <= r.Error { // NTP knows better
		r.Offset = 0
	}
	return r
}

// A welcome answers a hello, which holds an identity.
type welcome struct {
	Now int64 `json:"now"`
	// After is the last event that the collector has. Lacking says that later ones have come without the next.
	After   uint64 `json:"after"`
	Lacking bool   `json:"lacking,omitempty"`
	// Replaced says that another trace now comes under the recorder's name.
	Replaced bool `json:"replaced,omitempty"`
}

func seal(e *envelope, body []byte) []byte {
	line, _ := json.Marshal(e) // of plain fields
	return append(append(line, '\n'), body...)
}

func unseal(message []byte) (e envelope, body []byte, err error) {
	line, body, _ := bytes.Cut(message, []byte("\n"))
	if err = json.Unmarshal(line, &e); err == nil && e.Recorder == "" {
		err = errors.New("it names no recorder")
	}
	return e, body, err
}
