package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
)

// lingerFor is how long one direction may go on after the other has ended.
const lingerFor = 5 * time.Second

// A channel joins one switch to the controller.
type channel struct {
	source                     *Source
	sink                       live.Sink
	switchConn, controllerConn net.Conn
	journal                    *switches.Journal
	asker

	// sending is held from emitting messages to the switch until they are written, so that the
	// trace has them in the order that the switch does, and ahead of their replies.
	sending sync.Mutex
	// opaque is set once either side has sent what is not OpenFlow. Nothing is added from then on.
	opaque atomic.Bool
}

func newChannel(source *Source, sink live.Sink, switchConn, controllerConn net.Conn) *channel {
	c := &channel{source: source, sink: sink, switchConn: switchConn, controllerConn: controllerConn, asker: newAsker()}
	// The switch may hold rules from before, so nothing is assumed until the channel's own dump.
	c.journal = switches.NewJournal(sink, source.Roster, payload.Connect{
		Switch: switchConn.RemoteAddr().String(), Controller: controllerConn.RemoteAddr().String(), MidStream: true,
	})
	return c
}

// run relays until both directions have ended, or ctx has.
func (c *channel) run(ctx context.Context) {
	closeBoth := func() {
		c.switchConn.Close()
		c.controllerConn.Close()
	}
	defer context.AfterFunc(ctx, closeBoth)()
	reasons, ended := make(chan string, 2), make(chan struct{})
	var asking sync.WaitGroup
	asking.Go(func() { c.sendOwn(ended) })
	go func() { reasons <- c.pump("switch", c.switchConn, c.controllerConn, c.fromSwitch) }()
	go func() { reasons <- c.pump("controller", c.controllerConn, c.switchConn, c.toSwitch) }()

	reason := <-reasons
	linger := time.AfterFunc(lingerFor, closeBoth)
	<-reasons
	linger.Stop()
	closeBoth()
	close(ended)
	asking.Wait()
	if ctx.Err() != nil {
		reason = "" // the recording ends with the network as it was
	}
	c.journal.End(reason)
}

// A passer emits and sends on a run of whole messages, which it may keep. It builds their events
// in scratch, and returns that for the next call.
type passer func(messages []byte, scratch []store.Event) ([]store.Event, error)

// pump relays one direction to its end, passes that end on, and returns the reason for it.
func (c *channel) pump(sender string, from, to net.Conn, pass passer) string {
	rest, err := relayMessages(from, pass)
	if errors.Is(err, openflow.ErrFraming) {
		c.opaque.Store(true)
		c.journal.Gap("the " + sender + " sent what is not OpenFlow")
		c.sink.Warn("%s: the %s at %s sends what is not OpenFlow, which is passed on but not recorded; "+
			"if it is TLS, put ssl: before that side's address", c.source.Name(), sender, hostOf(from))
		_, err = io.Copy(to, io.MultiReader(bytes.NewReader(rest), from))
	} else if len(rest) > 0 {
		_, _ = to.Write(rest) // the start of a message that was never finished
	}
	if closer, ok := to.(interface{ CloseWrite() error }); ok {
		_ = closer.CloseWrite() // fails if the connection has ended already
	}
	if err == nil || errors.Is(err, io.EOF) {
		return "the " + sender + " closed the connection"
	}
	return err.Error()
}

// relayMessages passes on whatever whole messages each read completes. With its error it returns
// the bytes that it has read and not passed on.
func relayMessages(from io.Reader, pass passer) (rest []byte, err error) {
	buffer := make([]byte, openflow.MaxLength+1)
	var scratch []store.Event
	for held, greeted := 0, false; err == nil; {
		var n int
		n, err = from.Read(buffer[held:])
		held += n
		whole, framed := wholeMessages(buffer[:held])
		if !greeted && held >= 2 && buffer[1] != helloType {
			whole, framed = 0, false
		}
		if whole > 0 {
			var failure error
			if scratch, failure = pass(bytes.Clone(buffer[:whole]), scratch[:0]); failure != nil {
				return nil, failure
			}
			held, greeted = copy(buffer, buffer[whole:held]), true
		}
		if rest = buffer[:held]; !framed {
			err = openflow.ErrFraming
		}
	}
	return rest, err
}

// helloType is the type of the first message in each direction, in every version.
const helloType = 0

// wholeMessages returns the length of the whole messages that b starts with, and whether what
// follows them can be the start of another.
func wholeMessages(b []byte) (n int, framed bool) {
	for len(b)-n >= openflow.HeaderLength {
		length := openflow.Length(b[n:])
		if length < openflow.HeaderLength {
			return n, false
		} else if length > len(b)-n {
			break
		}
		n += length
	}
	return n, true
}

// appendEvents appends an event for each of a run of whole messages.
func appendEvents(events []store.Event, kind store.Kind, messages []byte) []store.Event {
	for len(messages) > 0 {
		length := openflow.Length(messages)
		events = append(events, store.Event{Kind: kind, Data: messages[:length:length]})
		messages = messages[length:]
	}
	return events
}

func (c *channel) toSwitch(messages []byte, scratch []store.Event) ([]store.Event, error) {
	c.sending.Lock()
	defer c.sending.Unlock()
	// Requests of our own go first: a dump taken at the handshake shows what was there before.
	if err := c.writeOwn(); err != nil {
		return nil, err
	}
	return c.write(messages, scratch)
}

// write sends messages to the switch. The caller holds sending.
func (c *channel) write(messages []byte, scratch []store.Event) ([]store.Event, error) {
	scratch = appendEvents(scratch, store.ToSwitch, messages)
	c.journal.Emit(scratch)
	_, err := c.switchConn.Write(messages)
	return scratch, err
}

func (c *channel) writeOwn() error {
	if own := c.takeOutbox(); len(own) > 0 && !c.opaque.Load() {
		_, err := c.write(own, nil)
		return err
	}
	return nil
}

// sendOwn sends the channel's own messages while the controller is silent. It has a goroutine to
// itself, since a switch may read nothing until its own messages have been read.
func (c *channel) sendOwn(ended <-chan struct{}) {
	introduce := time.After(introduceAfter)
	for {
		select {
		case <-ended:
			return
		case <-introduce:
			c.introduce()
		case <-c.portsChanged:
			c.locatePorts()
		case <-c.outboxFilled:
			c.sending.Lock()
			_ = c.writeOwn() // the pumps find out too
			c.sending.Unlock()
		}
	}
}

func (c *channel) fromSwitch(messages []byte, scratch []store.Event) ([]store.Event, error) {
	scratch = appendEvents(scratch, store.FromSwitch, messages)
	c.journal.Emit(scratch)
	var shown []byte // the controller's part, once that is not all
	offset := 0
	for i := range scratch {
		msg := scratch[i].Data
		switch hidden := c.observe(msg); {
		case hidden && shown == nil:
			shown = append(make([]byte, 0, len(messages)), messages[:offset]...)
		case !hidden && shown != nil:
			shown = append(shown, msg...)
		}
		offset += len(msg)
	}
	if shown != nil {
		messages = shown
	}
	if len(messages) == 0 {
		return scratch, nil
	}
	_, err := c.controllerConn.Write(messages)
	return scratch, err
}
