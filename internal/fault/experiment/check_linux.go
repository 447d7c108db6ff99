package experiment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/med/med/network"
)

const checkEvery = 250 * time.Millisecond

// A check is a health check or the heartbeat.
type check struct {
	name string
	try  func(context.Context) error
	// forgiving lets tries fail until patience runs out, since one lost packet is not lost contact.
	forgiving bool
	patience  time.Duration
	endpoints []network.Service
}

// resolve finds a URL's addresses once, so that no later fault can change where it leads.
func resolve(ctx context.Context, text string, defaultPorts map[string]uint16) (*url.URL, []netip.AddrPort, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return nil, nil, fmt.Errorf("%q is not a URL, such as tcp://192.0.2.1:80", text)
	}
	fallback, known := defaultPorts[u.Scheme]
	if !known {
		return nil, nil, fmt.Errorf("%s: %s:// is of no use here", u.Redacted(), u.Scheme)
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), strconv.Itoa(int(fallback))), 10, 16)
	if err != nil || port == 0 {
		return nil, nil, fmt.Errorf("%s needs a port from 1 to 65535", u.Redacted())
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	var targets []netip.AddrPort
	for _, address := range addresses {
		targets = append(targets, netip.AddrPortFrom(address.Unmap(), uint16(port)))
	}
	return u, targets, err
}

func urlCheck(ctx context.Context, kind, text string) (*check, error) {
	u, targets, err := resolve(ctx, text, map[string]uint16{"http": 80, "https": 443, "tcp": 0})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kind, err)
	}
	// The name goes into reports and traces, and a URL's user and query may be secrets.
	c := &check{name: kind + " " + (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()}
	for _, target := range targets {
		c.endpoints = append(c.endpoints, network.Service{Name: kind, Address: target.Addr().WithZone(""), Port: target.Port()})
	}
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		for _, target := range targets {
			if conn, err = new(net.Dialer).DialContext(ctx, "tcp", target.String()); err == nil {
				break
			}
		}
		return conn, err
	}
	c.try = func(ctx context.Context) error {
		if u.Scheme != "tcp" {
			return get(ctx, u, &http.Transport{DialContext: dial, DisableKeepAlives: true})
		}
		conn, err := dial(ctx, "", "")
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return c, nil
}

// get follows no redirect, as that would lead to an endpoint that is not spared.
func get(ctx context.Context, u *url.URL, transport *http.Transport) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return err
	}
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("HTTP status %d", response.StatusCode)
	}
	return nil
}

func commandCheck(line string) *check {
	return &check{name: fmt.Sprintf("health check %q", line), try: func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", line)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		return cmd.Run()
	}}
}

// run reports whether the check succeeds within its patience.
func (c *check) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	err := c.try(ctx)
	for err != nil && c.forgiving && sleep(ctx, checkEvery) {
		if err = c.try(ctx); ctx.Err() != nil {
			break
		}
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s failed: no success in %s", c.name, c.patience)
	}
	return fmt.Errorf("%s failed: %w", c.name, err)
}

// watch runs the check until it fails or ctx ends.
func (c *check) watch(ctx context.Context) error {
	for sleep(ctx, checkEvery) {
		if err := c.run(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// sleep reports whether the whole time passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
