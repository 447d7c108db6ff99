package probe

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/state/model"
)

// listenBehindFirewalls opens a raw socket in each router that has a firewall. It gets the packet only
// if the firewall lets that in, whatever address it was sent to.
func (r *run) listenBehindFirewalls(header *flow.Header) error {
	_, dst := addresses(header)
	family, protocol := unix.AF_INET6, int(header.Get(flow.IPProto).Lo)
	if dst.Is4() {
		family = unix.AF_INET
	}
	r.inputs = map[*model.Node]int{}
	for _, router := range r.Plan.Routers {
		if len(router.Firewall) == 0 || !dst.IsValid() || protocol == 0 {
			continue
		}
		err := r.space(router.Node).Do(func() error {
			socket, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
			if err == nil {
				r.inputs[router.Node], r.undo = socket, append(r.undo, func() { _ = unix.Close(socket) })
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// letIn reports whether a router's firewall has passed the packet up, and whether that can be told.
func (r *run) letIn(node *model.Node) (passed, known bool) {
	socket, known := r.inputs[node]
	for buffer := make([]byte, r.size+1); known && !passed; {
		n, _, err := unix.Recvfrom(socket, buffer, 0)
		if err != nil {
			break
		}
		// An ICMP error that quotes the packet is longer.
		passed = n <= r.size-ethernetHeader && bytes.Contains(buffer[:n], r.token)
	}
	return passed, known
}
