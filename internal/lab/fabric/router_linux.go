package fabric

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/state/model"
)

// A command is one line for ip.
type command struct {
	text string
	ipv6 bool
	// key is that of the setting which it adds. A removal has none, and may fail: the kernel drops
	// much unasked.
	key string
}

func commands(text, key string) (list []command) {
	for line := range strings.SplitSeq(text, "\n") {
		line, ipv6 := strings.CutPrefix(line, "-6 ")
		list = append(list, command{line, ipv6, key})
	}
	return list
}

// setRouter applies the settings that differ. After a change of links or addresses it repeats the rest too.
func (s *Space) setRouter(ctx context.Context, r *plan.Router, linksChanged bool) error {
	if r.IPv6 && !s.ipv6 {
		if err := s.setSysctls([2]string{"ipv6/conf/all/disable_ipv6", "0"}); err != nil {
			return err
		}
		s.ipv6 = true
	}
	held, wanted := map[string]string{}, map[string]string{}
	for _, setting := range s.settings {
		held[setting.Key] = setting.Add
	}
	repeat := linksChanged
	for _, setting := range r.Settings {
		wanted[setting.Key] = setting.Add
		repeat = repeat || setting.Base && held[setting.Key] != setting.Add
	}
	var batch []command
	for _, setting := range slices.Backward(s.settings) {
		if wanted[setting.Key] == "" {
			batch = append(batch, commands(setting.Remove, "")...)
			repeat = repeat || setting.Base
		}
	}
	for _, setting := range r.Settings {
		if held[setting.Key] != setting.Add || repeat && !setting.Once {
			delete(s.refused, setting.Key)
			batch = append(batch, commands(setting.Add, setting.Key)...)
		}
	}
	s.settings = r.Settings
	// The family is an option of the whole process.
	for len(batch) > 0 {
		n := slices.IndexFunc(batch, func(c command) bool { return c.ipv6 != batch[0].ipv6 })
		if n < 0 {
			n = len(batch)
		}
		if err := s.runBatch(ctx, batch[:n]); err != nil {
			return fmt.Errorf("setting up the router %s: %w", r.Node.Name, err)
		}
		batch = batch[n:]
	}
	s.setNeighbours(r.Neighbours, repeat)
	return nil
}

// setNeighbours does without ip, which gives up its batch when one fails. ARP makes up for those.
func (s *Space) setNeighbours(wanted map[model.NeighbourKey][6]byte, repeat bool) {
	indexes := map[string]int{}
	entry := func(key model.NeighbourKey, mac [6]byte) *netlink.Neigh {
		if indexes[key.Link] == 0 {
			if link, err := s.Netlink.LinkByName(key.Link); err == nil {
				indexes[key.Link] = link.Attrs().Index
			}
		}
		return permanent(indexes[key.Link], plan.Neighbour{Addr: key.Addr, MAC: mac})
	}
	for key, mac := range s.neighbours {
		if _, ok := wanted[key]; !ok {
			_ = s.Netlink.NeighDel(entry(key, mac))
		}
	}
	for key, mac := range wanted {
		if repeat || s.neighbours[key] != mac {
			_ = s.Netlink.NeighSet(entry(key, mac))
		}
	}
	s.neighbours = wanted
}

// runBatch runs commands of one family, and notes those that the kernel refuses.
func (s *Space) runBatch(ctx context.Context, batch []command) error {
	var input strings.Builder
	for _, c := range batch {
		input.WriteString(c.text + "\n")
	}
	args := []string{"-force", "-batch", "-"}
	if batch[0].ipv6 {
		args = append([]string{"-6"}, args...)
	}
	_, complaints, err := s.IP(ctx, input.String(), args...)
	if err != nil {
		return err
	}
	var reason string
	for line := range strings.Lines(complaints) {
		var number int
		if _, err := fmt.Sscanf(line, "Command failed -:%d", &number); err != nil || number < 1 || number > len(batch) {
			if !strings.HasPrefix(line, "Warning") {
				reason += strings.TrimSpace(line)
			}
			continue
		}
		if c := batch[number-1]; c.key != "" && !strings.Contains(reason, "File exists") {
			s.refused[c.key] = c.text + ": " + reason
		}
		reason = ""
	}
	if reason != "" {
		return errors.New("ip: " + reason) // it gave up
	}
	return nil
}

// IP runs ip in the namespace. That it fails is no error: its complaints say so.
func (s *Space) IP(ctx context.Context, input string, args ...string) (output, complaints string, err error) {
	path, err := exec.LookPath("ip")
	if err != nil {
		if path, err = exec.LookPath("/sbin/ip"); err != nil {
			return "", "", errors.New("ip is not installed; install iproute2 (apt install iproute2)")
		}
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := s.Start(cmd); err != nil {
		return "", "", err
	}
	if err := cmd.Wait(); err != nil && stderr.Len() == 0 {
		return "", "", fmt.Errorf("ip: %w", errors.Join(ctx.Err(), err))
	}
	return stdout.String(), stderr.String(), nil
}

func (s *Space) omissions(r *plan.Router) (list []string) {
	if len(s.refused) == 0 {
		return nil
	}
	for _, setting := range r.Settings {
		if reason := s.refused[setting.Key]; reason != "" {
			list = append(list, r.Node.Name+": "+reason)
		}
	}
	return list
}
