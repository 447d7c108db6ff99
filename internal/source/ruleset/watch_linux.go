package ruleset

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/sys/netns"
)

const (
	// PollEvery is how often to look at what the kernel does not announce.
	PollEvery = 250 * time.Millisecond
	// RestFactor makes a poll that took long wait so many times as long for the next.
	RestFactor = 4
	// backlog holds the announcements of a transaction of some 100,000 rules.
	backlog = 64 << 20
)

// A Sighting is a firewall as it was from some time on.
type Sighting struct {
	*Listing
	Time time.Time
	// Transactions counts those of nftables since the last sighting.
	Transactions int
}

// A watcher lists a firewall again whenever it may have changed.
type watcher struct {
	*lister
	wake chan struct{}

	mu           sync.Mutex
	transactions int       // announced, and not yet listed
	last         time.Time // of the latest of them
	err          error     // why no more will be heard
}

// Watch calls saw with a namespace's firewall, and again after each change. When stop is closed, it
// takes a last look and returns nil.
func Watch(ctx context.Context, ns *netns.Namespace, stop <-chan struct{}, saw func(Sighting)) error {
	l, err := newLister(ns)
	if err != nil {
		return err
	}
	defer l.close()
	announcements, err := dial(ns)
	if err != nil {
		return err
	}
	var listening sync.WaitGroup
	defer listening.Wait()
	defer announcements.Close()
	if err := errors.Join(announcements.JoinGroup(unix.NFNLGRP_NFTABLES), announcements.SetReadBuffer(backlog)); err != nil {
		return err
	}
	w := &watcher{lister: l, wake: make(chan struct{}, 1)}
	listening.Go(func() { w.listen(announcements) })
	for first, last := true, false; ; first = false {
		began := time.Now()
		if err := w.look(ctx, first || last, saw); err != nil || last {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-stop:
			last = true
		case <-w.wake:
		case <-time.After(max(PollEvery, RestFactor*time.Since(began))):
		}
	}
}

// listen counts transactions. Each is announced object by object, and ends with a new generation.
func (w *watcher) listen(c *conn) {
	for counts := false; ; {
		messages, err := c.Receive()
		ended := 0
		for _, m := range messages {
			if m.Header.Type&0xff != unix.NFT_MSG_NEWGEN {
				counts = counts || tableOf(m) != ""
			} else if counts {
				ended, counts = ended+1, false
			}
		}
		if errors.Is(err, unix.ENOBUFS) { // a listing makes up for what was lost
			ended, err = 1, nil
		}
		if ended == 0 && err == nil {
			continue
		}
		w.mu.Lock()
		w.transactions, w.last, w.err = w.transactions+ended, time.Now(), err
		w.mu.Unlock()
		select {
		case w.wake <- struct{}{}:
		default:
		}
		if err != nil {
			return
		}
	}
}

func (w *watcher) look(ctx context.Context, everything bool, saw func(Sighting)) error {
	w.mu.Lock()
	s, err := Sighting{Time: w.last, Transactions: w.transactions}, w.err
	w.transactions = 0
	w.mu.Unlock()
	if s.Transactions == 0 {
		s.Time = time.Now()
	}
	if err == nil && (everything || s.Transactions > 0 || slices.ContainsFunc(w.parts[firewall.NFT].sections, expires)) {
		err = w.listTables(ctx)
	}
	if err == nil {
		err = w.poll(ctx) // also after a transaction, whose rules may name a new ipset
	}
	if err == nil && w.changed {
		s.Listing = w.listing()
		saw(s)
	}
	return err
}

// expires reports whether a set of nftables has elements that will go unannounced. One that packets
// fill changes too often to follow, and the model takes it to hold more than was listed.
func expires(s firewall.Section) bool {
	return s.Kind != firewall.KindChain && len(s.Lines) > 0 && strings.Contains(s.Header, "timeout") && !strings.Contains(s.Header, "dynamic")
}
