// Package proxy records OpenFlow channels by sitting in them.
//
// Each switch's connection becomes a channel: two goroutines that pass whole messages on unchanged
// and emit them. The channel adds requests of its own, for the switch's name and state, and keeps
// their replies from the controller. Nothing in it ever waits for the trace.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/med/med/internal/source/live"
	"github.com/med/med/internal/source/switches"
)

const (
	connectTimeout = 10 * time.Second
	// discoverEvery is how often Discover probes each port, besides when it comes up.
	discoverEvery = 15 * time.Second
)

// A Source passes any number of switches on to one controller.
type Source struct {
	Listen, Controller       string
	ListenTLS, ControllerTLS *tls.Config
	Discover                 bool
	// Locate publishes the ports that are interfaces of this machine, for the sources of samples.
	Locate bool
	Roster *switches.Roster

	channels sync.Map // of *channel
}

// Name implements [live.Source].
func (s *Source) Name() string { return "proxy " + s.Listen }

// Run implements [live.Source]. When it ends, so do the channels.
func (s *Source) Run(ctx context.Context, sink live.Sink) error {
	listener, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	if leadsTo(s.Controller, listener.Addr().(*net.TCPAddr)) {
		return errors.New("the controller's address is the proxy's own; give the proxy another port")
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	sink.Ready()

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.prompt(ctx, sink) })
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			running.Go(func() { s.serve(ctx, sink, conn) })
		} else if ctx.Err() == nil {
			sink.Warn("%s cannot accept a switch: %v", s.Name(), err)
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nil
}

// leadsTo reports whether a connection to address would arrive at a listener of this machine.
func leadsTo(address string, listener *net.TCPAddr) bool {
	target, err := net.ResolveTCPAddr("tcp", address)
	if err != nil || target.Port != listener.Port {
		return false
	}
	if !listener.IP.IsUnspecified() {
		return target.IP.Equal(listener.IP) || target.IP.IsUnspecified() && listener.IP.IsLoopback()
	}
	own, _ := net.InterfaceAddrs() // without them, loopback is still recognised
	for _, a := range own {
		if prefix, ok := a.(*net.IPNet); ok && prefix.IP.Equal(target.IP) {
			return true
		}
	}
	return target.IP.IsLoopback() || target.IP.IsUnspecified()
}

// prompt has every channel take a dump when the sink asks, and probe for links now and then.
func (s *Source) prompt(ctx context.Context, sink live.Sink) {
	probes := time.Tick(discoverEvery)
	for {
		var act func(*channel)
		select {
		case <-ctx.Done():
			return
		case <-sink.Dumps():
			act = (*channel).dump
		case <-probes:
			act = (*channel).probeAll
		}
		for c := range s.channels.Range {
			act(c.(*channel))
		}
	}
}

func (s *Source) serve(ctx context.Context, sink live.Sink, switchConn net.Conn) {
	defer switchConn.Close()
	switchConn, controllerConn, err := s.connect(ctx, switchConn)
	if err != nil {
		if ctx.Err() == nil {
			sink.Warn("%s: %v", s.Name(), err)
		}
		return
	}
	defer controllerConn.Close()
	c := newChannel(s, sink, switchConn, controllerConn)
	s.channels.Store(c, nil)
	defer s.channels.Delete(c)
	c.run(ctx)
}

// connect completes both sides of a channel. The switch's comes first, so that the controller never
// hears of one that is not trusted.
func (s *Source) connect(ctx context.Context, accepted net.Conn) (switchConn, controllerConn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if switchConn = accepted; s.ListenTLS != nil {
		secured := tls.Server(accepted, s.ListenTLS)
		if err := secured.HandshakeContext(ctx); err != nil {
			return nil, nil, fmt.Errorf("TLS with the switch at %s failed: %w", hostOf(accepted), err)
		}
		switchConn = secured
	}
	dial := new(net.Dialer).DialContext
	if s.ControllerTLS != nil {
		dial = (&tls.Dialer{Config: s.ControllerTLS}).DialContext
	}
	if controllerConn, err = dial(ctx, "tcp", s.Controller); err != nil {
		return nil, nil, fmt.Errorf("cannot reach the controller, so switches are turned away: %w", err)
	}
	return switchConn, controllerConn, nil
}

func hostOf(conn net.Conn) string {
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String()) // a TCP address has both
	return host
}
