package lane

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/network"
)

// TicketPrefix begins the source MAC address of a frame whose own is kept for it until it is back.
const TicketPrefix = "\x7e\x6d"

// A userspaceLane does in this process what netem does in the kernel, and acts on DNS queries.
type userspaceLane struct {
	in, out *socket
	back    *socket // the exit that leads the opposite way, if answers are forged
	// asker is who gets the answer to a query that has a ticket for its source.
	asker  net.HardwareAddr
	dice   *dice
	queue  *queue
	reader sync.WaitGroup

	passed, dropped, overrun, corrupted, duplicated, answered atomic.Uint64
}

func (l *Lanes) startUserspace(fault *network.Fault) error {
	count := len(l.wirings)
	if len(fault.Impairment.DNS.Redirect) > 0 {
		count /= 2
	}
	return l.inner.Do(func() (err error) {
		for i, w := range l.wirings[:count] {
			lane := &userspaceLane{dice: newDice(fault.Impairment, fault.Seed, uint64(i)), asker: w.sender}
			if lane.queue, err = newQueue(); err != nil {
				return err
			}
			l.impairers = append(l.impairers, lane)
			if lane.in, err = openSocket(w.entry.inner, unix.ETH_P_ALL); err != nil {
				return err
			}
			if lane.out, err = openSocket(w.exit.inner, 0); err != nil {
				return err
			}
			if count < len(l.wirings) {
				if lane.back, err = openSocket(l.wirings[count+i].exit.inner, 0); err != nil {
					return err
				}
			}
			lane.reader.Go(lane.run)
		}
		return nil
	})
}

func (u *userspaceLane) run() {
	handle, pass := u.impair, u.sender(u.out)
	if !u.dice.DNS.IsZero() {
		handle = u.impairQuery
	}
	for {
		switch packet, err := u.in.read(); {
		case err == nil:
			handle(packet, pass)
		case errors.Is(err, unix.EINVAL):
			u.overrun.Add(1)
		default:
			return
		}
	}
}

func (u *userspaceLane) sender(to *socket) func([]byte) {
	return func(packet []byte) {
		if _, err := to.file.Write(packet); err != nil {
			u.overrun.Add(1)
		} else {
			u.passed.Add(1)
		}
	}
}

func (u *userspaceLane) impair(packet []byte, pass func([]byte)) {
	if u.dice.loses() {
		u.dropped.Add(1)
		return
	}
	if u.dice.happens(u.dice.Duplicate) {
		u.duplicated.Add(1)
		u.impairCopy(slices.Clone(packet), pass)
	}
	u.impairCopy(packet, pass)
}

func (u *userspaceLane) impairCopy(packet []byte, pass func([]byte)) {
	if u.dice.happens(u.dice.Corrupt) {
		u.corrupted.Add(1)
		u.dice.corrupt(packet[headerSize:])
	}
	now := time.Now()
	if due, fits := u.dice.departure(now, len(packet)-headerSize); fits {
		u.sendAfter(now, due.Sub(now), packet, pass)
	} else {
		u.dropped.Add(1)
	}
}

func (u *userspaceLane) impairQuery(packet []byte, pass func([]byte)) {
	fault := u.dice.DNS
	switch q := affectedQuery(packet[headerSize:], fault); {
	case q == nil:
		pass(packet)
	case fault.Block:
		u.dropped.Add(1)
	case len(fault.Redirect) == 0:
		u.sendAfter(time.Now(), time.Duration(fault.Delay), packet, pass)
	default:
		frame, err := q.answer(fault.Redirect)
		if err != nil {
			u.dropped.Add(1)
			return
		}
		if bytes.HasPrefix(frame, []byte(TicketPrefix)) {
			copy(frame, u.asker)
		}
		u.answered.Add(1)
		u.sendAfter(time.Now(), time.Duration(fault.Delay), append(make([]byte, headerSize), frame...), u.sender(u.back))
	}
}

func (u *userspaceLane) sendAfter(now time.Time, wait time.Duration, packet []byte, send func([]byte)) {
	if wait <= 0 {
		send(packet)
	} else if !u.queue.add(now.Add(wait), packet, send) {
		u.overrun.Add(1)
	}
}

func (u *userspaceLane) read() (Reading, error) {
	settings := u.dice.Impairment
	settings.RefuseNew = false // a rule does that
	return Reading{
		Kind: Userspace, Settings: settings,
		Passed: u.passed.Load(), Dropped: u.dropped.Load(), Overrun: u.overrun.Add(u.in.overruns()),
		Corrupted: u.corrupted.Load(), Duplicated: u.duplicated.Load(), Answered: u.answered.Load(),
		Queued: u.queue.length(),
	}, nil
}

func (u *userspaceLane) release() { u.queue.release() }

func (u *userspaceLane) close() {
	for _, s := range []*socket{u.in, u.out, u.back} {
		if s != nil {
			s.file.Close()
		}
	}
	u.reader.Wait()
	u.queue.close()
}
