package lane

import (
	"container/heap"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// queueBytes bounds a queue: two seconds at a gigabit.
const queueBytes = 256 << 20

// A queue sends packets when they are due. It waits on a timerfd, since Go's timers are up to a
// millisecond late.
type queue struct {
	timerFD int
	timer   *os.File
	stopped chan struct{}

	mu       sync.Mutex
	waiting  departures
	bytes    int
	arrivals uint64
	sending  int
	released bool
}

type departure struct {
	due     time.Time
	arrival uint64
	packet  []byte
	send    func([]byte)
}

func newQueue() (*queue, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("timerfd", err)
	}
	q := &queue{timerFD: fd, timer: os.NewFile(uintptr(fd), "timer"), stopped: make(chan struct{})}
	go q.run()
	return q, nil
}

// add reports whether there was room for the packet. It must not be called after close.
func (q *queue) add(due time.Time, packet []byte, send func([]byte)) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes+len(packet) > queueBytes {
		return false
	}
	q.bytes += len(packet)
	q.arrivals++
	heap.Push(&q.waiting, departure{due, q.arrivals, packet, send})
	if q.waiting[0].arrival == q.arrivals {
		q.arm()
	}
	return true
}

func (q *queue) run() {
	defer close(q.stopped)
	var expirations [8]byte
	for {
		if _, err := q.timer.Read(expirations[:]); err != nil {
			return
		}
		for next, ok := q.pop(); ok; next, ok = q.pop() {
			next.send(next.packet)
		}
	}
}

// pop returns a packet that is due, or else sets the timer for the next.
func (q *queue) pop() (departure, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sending = 0
	if len(q.waiting) == 0 {
		return departure{}, false
	}
	if q.wait() > 0 {
		q.arm()
		return departure{}, false
	}
	next, _ := heap.Pop(&q.waiting).(departure)
	q.bytes -= len(next.packet)
	q.sending = 1
	return next, true
}

func (q *queue) wait() time.Duration {
	if q.released {
		return 0
	}
	return time.Until(q.waiting[0].due)
}

func (q *queue) arm() {
	wait := max(q.wait(), time.Nanosecond) // zero would stop the timer
	_ = unix.TimerfdSettime(q.timerFD, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil)
}

// release makes every packet due, from now on.
func (q *queue) release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.released = true
	q.arm()
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) + q.sending
}

// close drops what is still waiting.
func (q *queue) close() {
	q.mu.Lock()
	q.waiting = nil
	q.mu.Unlock()
	q.timer.Close()
	<-q.stopped
}

// departures is a heap, earliest first.
type departures []departure

func (d departures) Len() int      { return len(d) }
func (d departures) Swap(i, j int) { d[i], d[j] = d[j], d[i] }

func (d departures) Less(i, j int) bool {
	order := d[i].due.Compare(d[j].due)
	return order < 0 || order == 0 && d[i].arrival < d[j].arrival
}

func (d *departures) Push(x any) {
	next, _ := x.(departure)
	*d = append(*d, next)
}

func (d *departures) Pop() any {
	last := len(*d) - 1
	next := (*d)[last]
	(*d)[last], *d = departure{}, (*d)[:last]
	return next
}
