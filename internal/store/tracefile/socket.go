package tracefile

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// bbolt locks readers out of a file that is being written, so the recorder answers for it, on a
// Unix socket beside the file. A connection carries one Request and one response, in gob.

const (
	followWait    = 200 * time.Millisecond
	answerTimeout = 30 * time.Second
	// slowAnswer is how long a recorder may take before a reader says that it waits.
	slowAnswer = time.Second
)

// ErrFrozen says that a reader gave up waiting for the recorder.
var ErrFrozen = errors.New("its recorder does not answer; is it stopped?")

var errHungUp = errors.New("the recorder ended before it answered")

type response struct {
	Reply Reply
	Error string
}

// atSocket calls use with the address of a trace's socket, which holds until use returns.
func atSocket(path string, use func(address string) error) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	return use(shortPath(folder, companion(path, "sock")))
}

func dial(path string) (conn net.Conn, err error) {
	err = atSocket(path, func(address string) error {
		conn, err = net.Dial("unix", address)
		return err
	})
	return conn, err
}

// IsServed reports whether a recorder is at work on a trace.
func IsServed(path string) bool {
	conn, err := dial(path)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil || errors.Is(err, os.ErrPermission)
}

// askRecorder fails with errLocked if no recorder listens, and with errHungUp if it goes away.
func askRecorder(ctx context.Context, path string, request Request) (Reply, error) {
	conn, err := dial(path)
	if errors.Is(err, os.ErrPermission) {
		return Reply{}, errors.New("another user is recording this trace; only they can use it until that ends")
	} else if err != nil {
		return Reply{}, errLocked
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	defer whileSlow(ctx, path, conn)()
	var r response
	if err = gob.NewEncoder(conn).Encode(request); err == nil {
		err = gob.NewDecoder(conn).Decode(&r)
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return Reply{}, ErrFrozen
	case err != nil:
		return Reply{}, errHungUp
	case r.Error == "":
		return r.Reply, nil
	}
	if detail, ok := strings.CutPrefix(r.Error, ErrDamaged.Error()); ok {
		return Reply{}, fmt.Errorf("%w%s", ErrDamaged, detail)
	}
	return Reply{}, errors.New(r.Error)
}

type waitingKey struct{}

// WhenWaiting returns a context under which readers call tell if a trace's recorder is slow to answer.
func WhenWaiting(ctx context.Context, tell func(path string)) context.Context {
	return context.WithValue(ctx, waitingKey{}, tell)
}

// whileSlow tells of an answer that is slow, and from then on lets ctx end the wait for it.
func whileSlow(ctx context.Context, path string, conn net.Conn) (answered func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(slowAnswer, func() {
		if tell, ok := ctx.Value(waitingKey{}).(func(string)); ok {
			tell(path)
		}
		select {
		case <-ctx.Done():
			_ = conn.SetDeadline(time.Now())
		case <-done:
		}
	})
	return func() {
		timer.Stop()
		close(done)
	}
}

// SendToRecorder hands encoded events to the process that is recording a trace, and waits until
// they are on disk. It reports whether it found such a process.
func SendToRecorder(path string, events []byte) (found bool, err error) {
	_, err = askRecorder(context.Background(), path, Request{Op: Append, Data: events})
	if errors.Is(err, errLocked) {
		return false, nil
	}
	return true, err
}

type server struct {
	file    *File
	accept  func(events []byte) error
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Serve answers other processes of the same user until Close. It passes what they append to accept.
func (f *File) Serve(accept func(events []byte) error) error {
	var listener *net.UnixListener
	err := atSocket(f.path, func(address string) (err error) {
		_ = os.Remove(address) // a killed recorder's: this process holds the file's lock
		if listener, err = listenPrivately(address); err == nil {
			listener.SetUnlinkOnClose(false) // by then the address means something else
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("making a socket beside it for readers: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	f.server = &server{file: f, accept: accept, stop: stop}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	f.server.running.Go(func() { f.server.listen(ctx, listener) })
	return nil
}

func (s *server) close() {
	_ = atSocket(s.file.path, os.Remove)
	s.stop()
	s.running.Wait()
}

func (s *server) listen(ctx context.Context, listener net.Listener) {
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			s.running.Go(func() { s.serve(ctx, conn) })
		} else if ctx.Err() == nil {
			time.Sleep(followWait) // out of descriptors
		}
	}
}

func (s *server) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(answerTimeout))
	// At the end, a client that is under way has a moment to get its answer.
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(time.Second)) })()
	var request Request
	if gob.NewDecoder(conn).Decode(&request) != nil {
		return
	}
	reply, err := s.answer(ctx, request)
	r := response{Reply: reply}
	r.Reply.Live = true
	if err != nil {
		r.Error = err.Error()
	}
	_ = gob.NewEncoder(conn).Encode(r) // a client may leave
}

func (s *server) answer(ctx context.Context, request Request) (Reply, error) {
	switch request.Op {
	case Append:
		return Reply{}, s.accept(request.Data)
	case Follow:
		if header, changed := s.file.watch(); header.Last <= request.ID {
			select {
			case <-changed:
			case <-ctx.Done():
			case <-time.After(followWait):
			}
		}
	case ReadStatus:
		return s.file.status()
	case ReadHeader, ReadBlocks, FindBlock, ReadBlob:
		s.file.lastRead.Store(time.Now().UnixNano())
	default:
		return Reply{}, errors.New("its recorder is an older release of MED")
	}
	return s.file.Ask(request)
}
