package main

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/med/med/internal/app/frack"
	"github.com/med/med/internal/app/retain"
	"github.com/med/med/internal/codec/topofile"
	"github.com/med/med/internal/source/collector"
	"github.com/med/med/internal/source/recorder"
	"github.com/med/med/internal/source/watch"
	"github.com/med/med/internal/sys/ovs"
)

// minMaxSize leaves room for the file's own pages and a few blocks.
const minMaxSize = 100_000

type recordFlags struct {
	watch.Recording
	sourceFlags
	proxyFlags
	to                       brokerFlags
	ovn                      ovnFlags
	output, maxSize, metrics string
	ovs                      bool
	capturePorts             []uint
	json                     *bool
}

func newRecordCommand() *cobra.Command {
	var f recordFlags
	cmd := &cobra.Command{
		Use:     "record -o FILE",
		Short:   "Record a live network, until interrupted",
		GroupID: groupRecord,
		Long: `Record takes a snapshot of its sources, in any mix, and then records every change. It changes
nothing in what it watches, and never makes it wait: what a full or slow disk cannot take
becomes a gap in the trace, and a warning.

While it records, every reading command works on FILE. A FILE that exists is continued.
An ADDRESS without a host, such as 6653 or :6653, is on loopback.`,
		Example: `  med record --ovs --routes --keep 24h -o host.med
  med record --capture eth0 -o fabric.med
  med record --proxy 0.0.0.0:6653=192.0.2.7:6653 -o fabric.med
  med record --proxy ssl:6653=ssl:ctl:6653 --tls-cert med.pem --tls-key med.key --tls-ca ca.pem -o fabric.med
  med record --ovs --ovn --routes -o hv1.med
  med record --netns r1 --netns r2 --sample 1000 -o routers.med
  med record --ovs --routes --keep 1h -o host.med --to tls://noc:4222 --to-token-file token
  med check host.med --follow`,
		Args: wantArgs(0, 0),
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.output, "output", "o", "", "the trace `FILE` to write or continue")
	flags.BoolVar(&f.ovs, "ovs", false, "watch every bridge of the Open vSwitch under OVS_RUNDIR")
	flags.BoolVar(&f.OVN, "ovn", false, "follow OVN's databases, at OVN_NB_DB and OVN_SB_DB or under OVN_RUNDIR")
	f.ovn.register(cmd)
	flags.StringArrayVar(&f.Captures, "capture", nil, "listen to the plain OpenFlow channels on `IFACE`, or on \"any\", without standing in them (repeatable)")
	flags.UintSliceVar(&f.capturePorts, "capture-port", nil, "their TCP `PORT` (default: 6653,6633)")
	f.proxyFlags.register(cmd)
	flags.BoolVar(&f.Routes, "routes", false, "record this network namespace as a router")
	flags.StringArrayVar(&f.Namespaces, "netns", nil, "record the namespace `NAME` as a router of that name (repeatable)")
	flags.IntVar(&f.Sample, "sample", 0, "record one data packet in `N` from the nodes' interfaces")
	flags.IntVar(&f.SampleBytes, "sample-bytes", 0, "keep `N` bytes of each sample (default: its headers only)")
	flags.StringVar(&f.SFlow, "sflow", "", "collect sFlow samples on this UDP `ADDRESS`")
	flags.BoolVar(&f.Payloads, "payloads", false, payloadsHelp)
	flags.StringVar(&f.Machine, "machine", "", "this machine's `NAME` in the trace (default: its host name)")
	f.sourceFlags.register(cmd)
	flags.DurationVar(&f.DumpEvery, "dump-every", time.Minute, "dump the real tables this often, so that drift shows; 0 for never")
	flags.StringVar(&f.to.url, "to", "", "also send the events to \"med collect\", through the broker at this `URL`, such as nats://noc:4222")
	f.to.register(cmd, "to-", "to-")
	registerLimits(cmd, &f.Keep, &f.maxSize, &f.metrics)
	f.json = jsonFlag(cmd)
	return cmd
}

// registerLimits adds the flags of a command that runs for weeks.
func registerLimits(cmd *cobra.Command, keep *time.Duration, maxSize, metrics *string) {
	flags := cmd.Flags()
	flags.DurationVar(keep, "keep", 0, "drop history that is older than this, such as 24h")
	flags.StringVar(maxSize, "max-size", "", "drop the oldest history to keep the file under `SIZE`, such as 500MB or 2GiB")
	flags.StringVar(metrics, "metrics", "", "serve the status to Prometheus at http://`ADDRESS`/metrics")
}

// parseMaxSize returns zero for no text.
func parseMaxSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if text != "" && (err != nil || int64(size) < minMaxSize) {
		return 0, fmt.Errorf("--max-size %q is not a size of 100kB or more, such as 500MB or 2GiB", text)
	}
	return int64(size), nil
}

// sender returns nil without --to.
func (f *recordFlags) sender() (*collector.Sender, error) {
	if f.to.url == "" {
		return nil, nil
	}
	link, err := f.to.link()
	if err != nil {
		return nil, err
	}
	return collector.NewSender(link, watch.MachineName(&f.Recording), f.output)
}

func (f *recordFlags) run(cmd *cobra.Command, _ []string) error {
	if err := f.complete(cmd); err != nil {
		return err
	}
	sender, err := f.sender()
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	} else if sender != nil {
		defer sender.Close()
	}
	status := newRecordStatus(cmd, f.output)
	if f.metrics != "" {
		stop, err := status.serveMetrics(f.metrics)
		if err != nil {
			return err
		}
		defer stop()
	}
	if f.Routes || len(f.Namespaces) > 0 {
		if announcement, err := frack.AnnounceRecording(f.output, watch.MachineName(&f.Recording), f.Routes, f.Namespaces); err != nil {
			warn(cmd, "faults will be recorded only with \"med frack -o\": %s", err)
		} else {
			defer announcement.Close()
		}
	}
	f.Warn, f.Report = status.warn, status.report
	err = watch.Record(cmd.Context(), &f.Recording, f.output, func(options *recorder.Options) {
		if options.Beginnings = retain.Beginnings; sender != nil {
			options.Beside, options.Sent = sender.Run, sender.Sent
		}
	})
	if status.finish(); err != nil || !*f.json {
		return err
	}
	return printJSON(cmd, status.latest.Load())
}

// complete checks the flags, and fills in the rest of the Recording from them.
func (f *recordFlags) complete(cmd *cobra.Command) (err error) {
	if problem := f.problem(cmd); problem != "" {
		return usageError(cmd, problem)
	}
	if f.ovs {
		f.OpenVSwitch = ovs.RunDir()
	}
	for _, port := range f.capturePorts {
		if port == 0 || port > math.MaxUint16 {
			return fmt.Errorf("--capture-port: %d is not a TCP port", port)
		}
		f.CapturePorts = append(f.CapturePorts, uint16(port))
	}
	if f.MaxSize, err = parseMaxSize(f.maxSize); err != nil {
		return err
	}
	if f.topology != "" {
		if f.Topology, err = topofile.Read(f.topology); err != nil {
			return err
		}
	}
	if f.OVNTLS, err = f.ovn.config(); err != nil {
		return err
	}
	f.Proxies, err = f.proxies()
	return err
}

func (f *recordFlags) problem(cmd *cobra.Command) string {
	nodes := f.ovs || f.Routes || len(f.Namespaces) > 0 || len(f.specs) > 0 || len(f.Captures) > 0
	switch {
	case f.output == "":
		return "missing -o FILE"
	case cmd.Flags().Changed("sample") && f.Sample < 1:
		return "--sample takes 1 or more: one packet in so many"
	case f.Sample > 0 && !nodes:
		return "--sample takes packets from the nodes of --ovs, --proxy, --routes or --netns; add one"
	case !nodes && f.SFlow == "" && !f.OVN:
		return "nothing to record; give --ovs, --ovn, --capture, --proxy, --routes, --netns or --sflow"
	case len(f.capturePorts) > 0 && len(f.Captures) == 0:
		return "--capture-port needs --capture"
	case f.to.url == "" && f.to != brokerFlags{stream: collector.DefaultStream}:
		return "the flags that begin with --to- need --to URL"
	case f.discover && len(f.specs) == 0:
		return "--discover needs --proxy"
	case f.Keep < 0 || f.DumpEvery < 0 || f.SampleBytes < 0:
		return "--keep, --dump-every and --sample-bytes cannot be negative"
	}
	return ""
}
