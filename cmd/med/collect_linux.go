package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/retain"
	"github.com/med/med/internal/source/collector"
	"github.com/med/med/internal/source/recorder"
	"github.com/med/med/internal/source/watch"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/sys/broker"
	"github.com/med/med/internal/sys/sockets"
)

type collectFlags struct {
	brokerFlags
	output, listen, maxSize, metrics string
	insecure                         bool
	options                          collector.Options
	json                             *bool
}

func newCollectCommand() *cobra.Command {
	var f collectFlags
	cmd := &cobra.Command{
		Use:     "collect -o FILE",
		Short:   "Write one trace from the recorders of many machines, until interrupted",
		GroupID: groupRecord,
		Long: `Collect takes the events that "med record --to" sends, corrects each machine's clock, and writes
them in order as one trace. Each event arrives once, whatever is restarted on the way. A machine
that is silent or far behind has a gap until it has caught up.

With --listen it runs a NATS broker of its own, which keeps its data in FILE.broker. An ADDRESS
without a host is on loopback. Any other needs TLS, and a token or client certificates.
With --from it uses an existing NATS server or cluster that has JetStream.

While it runs, every reading command works on FILE. A FILE that exists is continued.`,
		Example: `  med collect -o fleet.med --listen 4222
  med collect -o fleet.med --listen 0.0.0.0:4222 --tls-cert noc.pem --tls-key noc.key --token-file token --keep 24h
  med collect -o fleet.med --from tls://nats1,tls://nats2,tls://nats3 --creds med.creds
  med check fleet.med --follow`,
		Args: wantArgs(0, 0),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.output, "output", "o", "", "the trace `FILE` to write or continue")
	flags.StringVar(&f.listen, "listen", "", "run a broker at this `ADDRESS`")
	flags.StringVar(&f.url, "from", "", "use the broker at this `URL`, or at any of several with commas between them")
	f.register(cmd, "", "tls-")
	flags.Lookup("tls-ca").Usage = "with --listen, admit only recorders certified by an authority in `FILE`; with --from, trust the broker by it"
	flags.BoolVar(&f.insecure, "insecure", false, "listen off loopback without TLS or without credentials")
	flags.DurationVar(&f.options.Patience, "patience", 3*time.Second, "wait this long for a silent machine before going on without it")
	registerLimits(cmd, &f.options.Keep, &f.maxSize, &f.metrics)
	f.json = jsonFlag(cmd)
	return cmd
}

func (f *collectFlags) problem() string {
	switch {
	case f.output == "":
		return "missing -o FILE"
	case (f.listen == "") == (f.url == ""):
		return "give either --listen ADDRESS or --from URL"
	case f.listen != "" && f.creds != "":
		return "--creds is for --from; with --listen, give --token-file or --tls-ca"
	case f.options.Patience < time.Second:
		return "--patience must be 1s or more"
	case f.options.Keep < 0:
		return "--keep cannot be negative"
	}
	return ""
}

func (f *collectFlags) run(cmd *cobra.Command, _ []string) (err error) {
	if problem := f.problem(); problem != "" {
		return usageError(cmd, problem)
	}
	if f.options.MaxSize, err = parseMaxSize(f.maxSize); err != nil {
		return err
	}
	status := newRecordStatus(cmd, f.output)
	if f.metrics != "" {
		stop, err := status.serveMetrics(f.metrics)
		if err != nil {
			return err
		}
		defer stop()
	}
	f.options.Beginnings, f.options.Warn = retain.Beginnings, status.warn
	f.options.Report = func(s recorder.Status) { status.report(watch.Status(s)) }
	err = f.collect(cmd)
	if status.finish(); err != nil || !*f.json {
		return err
	}
	return printJSON(cmd, status.latest.Load())
}

func (f *collectFlags) collect(cmd *cobra.Command) (err error) {
	var link collector.Link
	var own broker.Options
	if f.listen == "" {
		link, err = f.link()
	} else if own, err = f.ownBroker(); err != nil {
		err = fmt.Errorf("--listen %s: %w", f.listen, err)
	}
	if err != nil {
		return err
	}
	_, absent := os.Lstat(f.output)
	trace, err := store.Record(f.output) // its lock also guards the broker's folder
	if err != nil {
		return err
	}
	defer func() {
		empty := trace.Span().Last == 0
		if err = errors.Join(err, trace.Close()); err != nil && empty && absent != nil {
			_, _ = os.Remove(f.output), os.RemoveAll(own.Folder) // it could not start
		}
	}()
	if f.listen != "" {
		b, err := broker.Start(own)
		if err != nil {
			return fmt.Errorf("--listen %s: %w", f.listen, err)
		}
		defer b.Close()
		fmt.Fprintf(cmd.ErrOrStderr(), "listening at nats://%s\n", b.Address())
		link = collector.Link{Stream: f.stream, Options: b.Own()}
	}
	if err := collector.Collect(cmd.Context(), trace, link, f.options); err != nil {
		return fmt.Errorf("%s: %w", f.output, err)
	}
	return nil
}

func (f *collectFlags) ownBroker() (o broker.Options, err error) {
	o = broker.Options{Folder: f.output + ".broker", Subjects: collector.RecorderSubjects(), Warn: f.options.Warn}
	if o.Address, err = net.ResolveTCPAddr("tcp", sockets.Loopback(strings.TrimPrefix(f.listen, "nats://"))); err != nil {
		return o, err
	}
	if o.Token, err = f.token(); err != nil {
		return o, err
	}
	identity := f.identity
	if identity.ca = cmp.Or(identity.ca, noAuthority); f.identity != (identityFlags{}) {
		if o.TLS, err = identity.server(); err != nil {
			return o, err
		}
	}
	if secured := o.TLS != nil && (o.Token != "" || o.TLS.ClientCAs != nil); !secured && !o.Address.IP.IsLoopback() && !f.insecure {
		return o, errors.New("other machines can reach that address, so it needs --tls-cert and --tls-key, and --token-file or --tls-ca; --insecure does without")
	}
	return o, nil
}
