package emulate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/sys/sockets"
)

const (
	controllerSocket = "controller.sock"
	openFlowPort     = "6653"
)

// ControllerAddress reads HOST:PORT, where either may be left out, and Open vSwitch's tcp:HOST:PORT.
func ControllerAddress(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	bare := strings.TrimPrefix(text, "tcp:")
	host, port, err := net.SplitHostPort(bare)
	if _, isIP := netip.ParseAddr(strings.Trim(bare, "[]")); isIP == nil || !strings.Contains(bare, ":") {
		host, port, err = strings.Trim(bare, "[]"), openFlowPort, nil
		if _, notNumber := strconv.Atoi(bare); notNumber == nil {
			host, port = "", bare
		}
	}
	if number, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil || number == 0 {
		return "", fmt.Errorf("the controller %q is no TCP address, such as 127.0.0.1:6653", text)
	}
	if host == "localhost" {
		host = ""
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

// relayController passes the bridges' connections on to a controller, once they are loaded. They could
// not reach it themselves: their namespace has no way out.
func (l *Lab) relayController(address string, loaded <-chan struct{}) error {
	listener, err := sockets.ListenUnix(filepath.Join(l.entry.Dir, controllerSocket))
	if err != nil {
		return err
	}
	l.closers, l.bridges.Controller = append(l.closers, listener), "unix:"+controllerSocket
	go func() {
		for bridge, err := listener.Accept(); err == nil; bridge, err = listener.Accept() {
			go func() {
				defer bridge.Close()
				select {
				case <-loaded:
					l.relay(bridge, address)
				case <-l.life.Done():
				}
			}()
		}
	}()
	return nil
}

// relay gives up if the controller is not there. The bridge tries again each second.
func (l *Lab) relay(bridge net.Conn, address string) {
	var controller net.Conn
	dial := func(context.Context) (err error) {
		controller, err = (&net.Dialer{Timeout: 5 * time.Second}).DialContext(l.life, "tcp", address)
		return err
	}
	if target, _ := netip.ParseAddrPort(address); target.Addr().IsLoopback() {
		_ = l.do(l.life, func(ctx context.Context) error { return l.box.Hub.Do(func() error { return dial(ctx) }) })
	}
	if controller == nil && dial(l.life) != nil {
		return
	}
	defer controller.Close()
	go func() {
		_, _ = io.Copy(controller, bridge)
		controller.Close()
	}()
	_, _ = io.Copy(bridge, controller)
}
