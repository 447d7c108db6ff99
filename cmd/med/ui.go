package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/app/proof"
	"github.com/med/med/internal/app/web"
	"github.com/med/med/internal/sys/sockets"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/policy"
)

// usualUIPort is tried first, so that a link still works after a restart.
const usualUIPort = "8653"

type uiFlags struct {
	sourceFlags
	listen, policy string
	hosts          []string
	json           *bool
}

func newUICommand() *cobra.Command {
	var f uiFlags
	cmd := &cobra.Command{
		Use:     "ui SOURCE",
		GroupID: groupAsk,
		Short:   "See the network at any moment, and its findings, in a browser",
		Long: `Serve a page with the source's findings and who they hurt, its timeline and network, who reaches
whom, packet paths and tables, until interrupted. It follows a recording in progress, and only reads.

It listens on loopback unless told otherwise, and answers only to the token in the address
that it prints. The traffic is not encrypted, so prefer an SSH tunnel.

` + sourceHelp,
		Example: `  med ui capture.pcap
  med ui net.med --policy policy.yaml --listen 8080
  med ui net.med --listen 0.0.0.0:8653 --allow-host noc.example.net`,
		Args: wantArgs(1, 1),
		RunE: f.run,
	}
	f.register(cmd)
	f.json = jsonFlag(cmd)
	cmd.Flags().StringVar(&f.listen, "listen", "", "listen on this `ADDRESS` (default: 127.0.0.1:"+usualUIPort+", or a free port)")
	cmd.Flags().StringSliceVar(&f.hosts, "allow-host", nil, "also answer to this host `NAME`")
	cmd.Flags().StringVar(&f.policy, "policy", "", "also check the rules of a policy `FILE`")
	return cmd
}

func (f *uiFlags) run(cmd *cobra.Command, args []string) (err error) {
	options := web.Options{Reopen: func(ctx context.Context) (*load.Source, error) {
		return load.Open(ctx, args[0], load.Options{Topology: f.topology})
	}}
	if f.policy != "" {
		if options.Policy, err = policy.Read(f.policy); err != nil {
			return err
		}
	}
	listener, err := f.bind()
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	source, err := f.open(cmd, args[0])
	if err != nil {
		return err
	}
	defer source.Close()
	server, err := web.NewServer(cmd.Context(), source, options)
	if err != nil {
		return err
	}
	defer server.Close()

	guard := web.NewGuard(listener.Addr().(*net.TCPAddr).AddrPort(), f.hosts)
	if *f.json {
		err = printJSON(cmd, map[string]string{"url": guard.URL()})
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), guard.URL())
		fmt.Fprintln(cmd.ErrOrStderr(), "Open that address in a browser. Press Ctrl-C to stop.")
	}
	if err != nil {
		return err
	}
	httpServer := &http.Server{Handler: guard.Protect(server), ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(cmd.Context(), func() { httpServer.Close() })
	if err := httpServer.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// bind opens the listener. A host name in --listen is one that the page answers to.
func (f *uiFlags) bind() (net.Listener, error) {
	if f.listen != "" {
		address := sockets.Loopback(f.listen)
		if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil { // Listen reports a bad address
			f.hosts = append(f.hosts, host)
		}
		return net.Listen("tcp", address)
	}
	if listener, err := net.Listen("tcp", sockets.Loopback(usualUIPort)); err == nil {
		return listener, nil
	}
	return net.Listen("tcp", sockets.Loopback("0"))
}

// writeHTMLReport writes the file of --html, if that was given. It never replaces the source.
func writeHTMLReport(cmd *cobra.Command, path string, source *load.Source, witnesses proof.Witnesses, report verdict.Report) error {
	if path == "" {
		return nil
	}
	if sameFile(path, source.Path) {
		return fmt.Errorf("--html: %s is the source; name another file", path)
	}
	var scope []string
	for _, name := range []string{"at", "since", "until", "only", "policy", "apply", "topology"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed {
			scope = append(scope, "--"+name, strings.Trim(flag.Value.String(), "[]"))
		}
	}
	var page bytes.Buffer
	err := web.WriteReport(cmd.Context(), &page, source, witnesses, report, shellCommand(scope...))
	if err == nil {
		err = writePrivately(path, page.Bytes())
	}
	if err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return nil
}

// writePrivately gives a file that tells what a trace does the mode of a trace, even if it exists.
func writePrivately(path string, content []byte) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		if err := os.Chmod(path, 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(path, content, 0o600)
}
