package collector

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/tracefile"
)

const (
	// heartbeatEvery is how often a quiet recorder says so. The fleet's trace is about that far behind.
	heartbeatEvery = 200 * time.Millisecond
	lookEvery      = 50 * time.Millisecond
	helloEvery     = 2 * time.Second
	// A request gets leastWait for its answer, and twice as long after each failure, up to mostWait.
	leastWait, mostWait = time.Second, 30 * time.Second
	// lastWait is how long a recorder that is stopped goes on sending.
	lastWait = 5 * time.Second
	// rewindRest keeps a sender from going back again before the collector has read what it resent.
	rewindRest = 10 * time.Second

	batchBytes = 512 << 10 // before compression
	partBytes  = 256 << 10
	// generationMark tells a trace that was put back from a copy, and so repeats IDs, from its former self.
	generationMark = "generation"
)

// A Sender publishes a trace as it grows. It only reads what is on disk, so no recorder waits for it.
type Sender struct {
	link              Link
	conn              *nats.Conn
	stream            jetstream.JetStream
	recorder, machine string
	failure           atomic.Pointer[error] // of the last attempt to connect

	trace *store.Writer
	now   func() time.Time
	warn  func(format string, args ...any)

	sent  atomic.Uint64 // the last event that the broker has
	clock atomic.Pointer[reading]
	// These belong to the goroutine that publishes.
	file, generation uint64
	base             uint64 // of the trace, when it was last read
	sentAt, rewound  time.Time
	troubled         time.Time // since when nothing could be sent
	warned           time.Time
}

// NewSender returns the sender for a machine's trace at a path. The caller closes it.
func NewSender(link Link, machine, path string) (_ *Sender, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	installation, _ := os.ReadFile("/etc/machine-id") // it tells apart machines of one name, if it is there
	s := &Sender{link: link, machine: machine, recorder: fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(installation, "\x00%s\x00%s", machine, path)))}
	s.conn, err = link.connect("med record on "+machine, nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { s.failure.Store(&err) }))
	if err != nil {
		return nil, err
	}
	s.stream, err = jetstream.New(s.conn)
	return s, err
}

// Close ends the connection.
func (s *Sender) Close() { s.conn.Close() }

// Sent returns the last event that the broker has taken.
func (s *Sender) Sent() uint64 { return s.sent.Load() }

// Run sends until ctx ends, and then what is left if the broker takes it soon. Now is the trace's clock.
func (s *Sender) Run(ctx context.Context, trace *store.Writer, now func() time.Time, warn func(format string, args ...any)) {
	s.trace, s.now, s.warn = trace, now, warn
	working, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if !s.conn.IsConnected() {
			cancel()
		}
		time.AfterFunc(lastWait, cancel)
	})()
	for done := false; !done && working.Err() == nil; {
		done = s.sendFile(working, ctx)
	}
	if left := trace.Span().Last - min(s.Sent(), trace.Span().Last); left > 0 {
		warn("%d events may not have reached the broker; they are sent when this trace is next recorded with --to", left)
	}
}

// sendFile sends for as long as the trace stays the same file. It reports whether it sent all, after
// the recording had ended.
func (s *Sender) sendFile(ctx, recording context.Context) (done bool) {
	file := store.FileOf(s.trace)
	s.file, s.base, s.generation = file.Header().Identity, 0, 0
	if marks, _ := file.Marks(); len(marks[generationMark]) == 8 {
		s.generation = binary.BigEndian.Uint64(marks[generationMark])
	}
	if s.sent.Store(0); !s.persist(ctx, s.resume) {
		return false
	}
	var greeting sync.WaitGroup
	defer greeting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lacks, id := make(chan uint64, 1), s.identity()
	greeting.Go(func() { s.greet(ctx, id, lacks) })
	for looks := time.Tick(lookEvery); ctx.Err() == nil && file.Header().Identity == s.file; {
		ended := recording.Err() != nil
		if s.sendBatch(ctx) {
			if ended {
				return true
			}
			select {
			case <-looks:
			case <-ctx.Done():
			}
		}
		select {
		case after := <-lacks:
			if time.Since(s.rewound) > rewindRest {
				s.sent.Store(after)
				s.base, s.rewound = 0, time.Now()
			}
		default:
		}
	}
	return false
}

func (s *Sender) identity() identity { return identity{s.recorder, s.file + s.generation} }

// persist repeats a request until it works or ctx ends, and tells the operator of lasting trouble.
func (s *Sender) persist(ctx context.Context, request func(context.Context) error) bool {
	for wait := leastWait; ctx.Err() == nil; {
		err := nats.ErrDisconnected
		if s.conn.IsConnected() {
			try, cancel := context.WithTimeout(ctx, wait)
			err = request(try)
			cancel()
		} else if failure := s.failure.Load(); failure != nil || s.conn.LastError() != nil {
			err = cmp.Or(s.conn.LastError(), *cmp.Or(failure, &err))
		}
		if s.note(err); err == nil {
			return true
		}
		if errors.Is(err, context.DeadlineExceeded) {
			wait = min(2*wait, mostWait)
		}
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
		}
	}
	return false
}

func (s *Sender) note(err error) {
	switch {
	case err == nil:
		if !s.warned.IsZero() {
			s.warn("sending to the broker again")
		}
		s.troubled, s.warned = time.Time{}, time.Time{}
	case s.troubled.IsZero():
		s.troubled = time.Now()
	case time.Since(s.troubled) > leastWait && time.Since(s.warned) > 10*time.Minute:
		s.warned = time.Now()
		s.warn("cannot send to the broker, so events wait in the file: %v", err)
	}
}

// resume finds where to go on: as the collector says or, if that is not running, as the broker does.
func (s *Sender) resume(ctx context.Context) (err error) {
	var w welcome
	for i := 0; i < 3 && err == nil; i++ { // the first round trips are slow
		w, err = s.hello(ctx, s.identity())
	}
	if errors.Is(err, nats.ErrNoResponders) {
		w.After, err = s.lastPublished(ctx)
	}
	if err == nil && (w.Replaced || w.After > s.trace.Span().Last) {
		generation := make([]byte, 8)
		rand.Read(generation)
		s.generation, w.After = binary.BigEndian.Uint64(generation), 0
		err = store.Commit(s.trace, nil, tracefile.Marks{generationMark: generation})
	}
	if err == nil {
		s.sent.Store(w.After)
	}
	return err
}

func (s *Sender) lastPublished(ctx context.Context) (uint64, error) {
	stream, err := s.stream.Stream(ctx, s.link.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0, fmt.Errorf("it has no stream %s yet, which \"med collect\" makes", s.link.Stream)
	} else if err != nil {
		return 0, err
	}
	last, err := stream.GetLastMsgForSubject(ctx, s.link.batches(s.recorder))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	if e, _, err := unseal(last.Data); err == nil && e.identity == s.identity() {
		return e.After, nil // it may be only a part
	}
	return 0, nil
}

// hello measures the clock, and asks what the collector has.
func (s *Sender) hello(ctx context.Context, id identity) (w welcome, err error) {
	question, _ := json.Marshal(id) // of plain fields
	began := s.now()
	answer, err := s.conn.RequestWithContext(ctx, s.link.hellos(), question)
	ended := s.now()
	if err == nil {
		err = json.Unmarshal(answer.Data, &w)
	}
	if err == nil {
		s.clock.Store(measure(s.clock.Load(), began, time.Unix(0, w.Now), ended))
	}
	return w, err
}

// greet says hello now and then, and passes on after which event the collector lacks some.
func (s *Sender) greet(ctx context.Context, id identity, lacks chan<- uint64) {
	for ticks := time.Tick(helloEvery); ctx.Err() == nil; {
		select {
		case <-ticks:
		case <-ctx.Done():
		}
		try, cancel := context.WithTimeout(ctx, helloEvery)
		w, _ := s.hello(try, id) // the collector may be away
		if cancel(); w.Replaced {
			s.warn("the collector ignores this recorder, as another has its machine's name and its file's; give each its own --machine")
		} else if w.Lacking && len(lacks) == 0 {
			lacks <- w.After
		}
	}
}

// sendBatch sends the next events, or a heartbeat if one is due. It reports whether no more wait.
func (s *Sender) sendBatch(ctx context.Context) (caughtUp bool) {
	e, events, caughtUp, err := s.read()
	if err == nil && e.Count == 0 && time.Since(s.sentAt) < heartbeatEvery-lookEvery/2 {
		return true
	}
	var body []byte
	if err == nil && e.Count > 0 {
		body, err = store.Encode(events)
		body = tracefile.Pack(body)
	}
	if err != nil {
		if !errors.Is(err, store.ErrDropped) && !errors.Is(err, store.ErrReplaced) {
			s.warn("cannot read what is to be sent: %v", err)
		}
		return true
	}
	s.sentAt = time.Now()
	for e.More = true; e.More; e.Part++ {
		published := s.persist(ctx, func(ctx context.Context) error {
			size := min(len(body), partBytes, int(s.conn.MaxPayload())/2)
			e.Sent, e.Clock, e.More = s.now().UnixNano(), s.clock.Load(), size < len(body)
			_, err := s.stream.Publish(ctx, s.link.batches(s.recorder), seal(&e, body[:size]), jetstream.WithRetryAttempts(0))
			if err == nil {
				body = body[size:]
			}
			return err
		})
		if !published {
			return false
		}
	}
	s.sent.Store(e.After + e.Count)
	s.base = e.Base
	return caughtUp
}

// read returns the events after those sent, or from the state that has taken their place.
func (s *Sender) read() (e envelope, events []store.Event, caughtUp bool, err error) {
	file := store.FileOf(s.trace)
	progress, sources := file.Live()
	header := file.Header()
	e = envelope{identity: s.identity(), Machine: s.machine, After: s.Sent(), Oldest: header.First, Base: header.Base, Through: progress.Quiet}
	for _, source := range sources {
		if source.Down != "" {
			e.Down = source.Name + ": " + source.Down
		}
	}
	if e.After < header.Base && header.Base != s.base {
		e.After = header.First - 1
	}
	size := 0
	for event, err := range s.trace.Events(e.After) {
		if err != nil {
			return e, nil, false, err
		}
		if size >= batchBytes {
			e.Through = event.Time.UnixNano() - 1
			break
		}
		events, size = append(events, event), size+len(event.Data)+eventOverhead
	}
	if now := file.Header(); now.Base != header.Base || now.Identity != s.file {
		return e, nil, false, store.ErrDropped
	}
	e.Count = uint64(len(events))
	return e, events, size < batchBytes, nil
}
