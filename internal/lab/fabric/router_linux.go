package fabric

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/med/med/internal/lab/plan"
	"github.com/med/med/internal/packet/firewall"
	"github.com/med/med/internal/state/model"
)

// A command is one line for ip or bridge.
type command struct {
	text string
	// prefix is "-6 ", plan.BridgeCommand or nothing.
	prefix string
	// key is that of the setting which it adds. A removal has none, and may fail: the kernel drops
	// much unasked.
	key string
}

func commands(text, key string) (list []command) {
	for line := range strings.Lines(text) {
		c := command{text: strings.TrimSpace(line), key: key}
		for _, prefix := range []string{"-6 ", plan.BridgeCommand} {
			if rest, ok := strings.CutPrefix(c.text, prefix); ok {
				c.text, c.prefix = rest, prefix
			}
		}
		list = append(list, c)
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
		n := slices.IndexFunc(batch, func(c command) bool { return c.prefix != batch[0].prefix })
		if n < 0 {
			n = len(batch)
		}
		if err := s.runBatch(ctx, batch[:n]); err != nil {
			return fmt.Errorf("setting up the router %s: %w", r.Node.Name, err)
		}
		batch = batch[n:]
	}
	s.setNeighbours(r.Neighbours, repeat)
	s.setFirewall(ctx, r.Firewall)
	if !repeat && slices.Equal(s.sysctls, r.Sysctls) {
		return nil
	}
	s.sysctls = r.Sysctls
	var files [][2]string
	for _, setting := range r.Sysctls {
		files = append(files, [2]string{strings.TrimPrefix(setting.Path(), "net/"), strconv.Itoa(setting.Value)})
	}
	return s.setSysctls(files...)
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
	program, args := "ip", []string{"-force", "-batch", "-"}
	if batch[0].prefix == plan.BridgeCommand {
		program = "bridge"
	} else if batch[0].prefix != "" {
		args = append([]string{"-6"}, args...)
	}
	_, complaints, err := s.iproute(ctx, program, input.String(), args...)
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
		return errors.New(program + ": " + reason) // it gave up
	}
	return nil
}

// IP runs ip in the namespace. That it fails is no error: its complaints say so.
func (s *Space) IP(ctx context.Context, input string, args ...string) (output, complaints string, err error) {
	return s.iproute(ctx, "ip", input, args...)
}

func (s *Space) iproute(ctx context.Context, program, input string, args ...string) (output, complaints string, err error) {
	path, err := exec.LookPath(program)
	if err != nil {
		if path, err = exec.LookPath("/sbin/" + program); err != nil {
			return "", "", errors.New(program + " is not installed; install iproute2 (apt install iproute2)")
		}
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := s.Start(cmd); err != nil {
		return "", "", err
	}
	if err := cmd.Wait(); err != nil && stderr.Len() == 0 {
		return "", "", fmt.Errorf("%s: %w", program, errors.Join(ctx.Err(), err))
	}
	return stdout.String(), stderr.String(), nil
}

func (s *Space) omissions(r *plan.Router) (list []string) {
	for _, tool := range firewall.Tools {
		for _, reason := range s.refusedRules[tool] {
			list = append(list, r.Node.Name+": "+reason)
		}
	}
	if len(s.refused) == 0 {
		return list
	}
	for _, setting := range r.Settings {
		if reason := s.refused[setting.Key]; reason != "" {
			list = append(list, r.Node.Name+": "+reason)
		}
	}
	return list
}
