package test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/med/med/internal/source/watch"
	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/sys/ovs"
	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/testkit/testenv"
	"github.com/med/med/internal/verdict"
	"github.com/med/med/internal/verdict/check"
)

// largeCloud returns a folder with the snapshot of a real OVN cloud of 1,000 ports on 10 chassis, and
// with changes.med, a recording of ACLs being added to it. Each of its 10 tenants has a router, five
// subnets of 20 VMs, a load balancer, and two security groups in Neutron's style. If MED_OVN_DUMPS
// names a folder, they are kept there from one run to the next.
func largeCloud(b *testing.B, scratch string) string {
	folder := filepath.Join(cmp.Or(os.Getenv("MED_OVN_DUMPS"), scratch), "cloud1000")
	if _, err := os.Stat(filepath.Join(folder, "changes.med")); err == nil {
		return folder
	}
	b.Run("setup", func(b *testing.B) { // its daemons end with it
		c := ovntest.NewCloud(b, 10, ovs.Dummy)
		for tenant := 1; tenant <= 10; tenant++ {
			addTenant(c, tenant)
		}
		c.Sync()
		if err := os.CopyFS(filepath.Join(folder, "snapshot"), os.DirFS(c.Snapshot())); err != nil {
			b.Fatal(err)
		}
		wantMed(b, 0, slices.Concat([]string{"import", "-o", filepath.Join(folder, "changes.med")}, recordACLs(b, c))...)
	})
	return folder
}

func addTenant(c *ovntest.Cloud, tenant int) {
	var vms []*ovntest.VM
	web, db := fmt.Sprint("web", tenant), fmt.Sprint("db", tenant)
	members := map[string]string{}
	for subnet := 1; subnet <= 5; subnet++ {
		name, group := fmt.Sprintf("t%dn%d", tenant, subnet), []string{db, web}[min(subnet-1, 1)]
		address := func(last int) netip.Addr { return netip.AddrFrom4([4]byte{10, byte(tenant), byte(subnet), byte(last)}) }
		c.AddSubnet(name, fmt.Sprint("r", tenant), address(1))
		for i := range 20 {
			vm := &ovntest.VM{Name: fmt.Sprint(name, "vm", i), Switch: name, IP: address(10 + i), Machine: c.Machines[i%len(c.Machines)]}
			vms, members[group] = append(vms, vm), members[group]+" "+vm.Name
		}
	}
	c.Boot(vms...)
	for _, group := range []string{web, db} {
		c.Do("pg-add "+group+members[group],
			fmt.Sprintf("acl-add %s to-lport 1001 'outport == @%[1]s && ip' drop", group),
			fmt.Sprintf("acl-add %s from-lport 1002 'inport == @%[1]s && ip4' allow-related", group),
			fmt.Sprintf("acl-add %s to-lport 1002 'outport == @%[1]s && icmp4' allow-related", group))
	}
	c.Do(fmt.Sprintf("acl-add %s to-lport 1002 'outport == @%[1]s && ip4 && tcp.dst == 80' allow-related", web),
		fmt.Sprintf("acl-add %s to-lport 1002 'outport == @%[1]s && ip4.src == $%s_ip4 && tcp.dst == 5432' allow-related", db, web),
		fmt.Sprintf("lb-add %s 10.%d.100.1:80 10.%[2]d.2.10:80,10.%[2]d.3.11:80 tcp", web, tenant), fmt.Sprintf("ls-lb-add t%dn1 %s", tenant, web))
}

// recordACLs records each chassis, and the databases, while ACLs are added. It returns the traces.
func recordACLs(b *testing.B, c *ovntest.Cloud) (traces []string) {
	b.Setenv("OVN_RUNDIR", c.Dir())
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	recorders, ctx := errgroup.WithContext(ctx)
	for i, m := range c.Machines {
		path, ready := filepath.Join(b.TempDir(), m.Name+".med"), make(chan struct{})
		announce := sync.OnceFunc(func() { close(ready) })
		recording := watch.Recording{OpenVSwitch: m.Dir, OVN: i == 0, Report: func(watch.Status) { announce() }}
		recorders.Go(func() error { return m.Namespace.Do(func() error { return recording.Record(ctx, path) }) })
		select {
		case <-ready:
		case <-ctx.Done():
		}
		traces = append(traces, path)
	}
	for i := range 20 {
		c.Do(fmt.Sprintf("acl-add web%d to-lport 1002 'outport == @web%[1]d && ip4 && tcp.dst == %d' allow-related", 1+i%10, 8000+i))
		c.Nbctl("--wait=hv", "sync")
	}
	if stop(); recorders.Wait() != nil {
		b.Fatal(recorders.Wait())
	}
	return traces
}

// An unfolding is a trace that seems to end at an event.
type unfolding struct {
	store.Source
	last uint64
}

func (u *unfolding) Events(after uint64) iter.Seq2[store.Event, error] {
	return func(yield func(store.Event, error) bool) {
		for e, err := range u.Source.Events(after) {
			if e.ID > u.last || !yield(e, err) {
				return
			}
		}
	}
}

// followACLs returns how long check --follow takes over each ACL, with all that the chassis do about it.
func followACLs(b *testing.B, path string) (times []time.Duration) {
	trace, err := store.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	var ends []uint64
	for e := range trace.Events(0) {
		if e.Kind == store.Database && bytes.Contains(e.Data, []byte(`"table":"ACL"`)) && !bytes.Contains(e.Data, []byte(`"whole"`)) {
			ends = append(ends, e.ID-1)
		}
	}
	ends = append(ends, trace.Span().Last)
	source := &unfolding{trace, ends[0]}
	recording, err := playback.Open(b.Context(), source, playback.Options{})
	if err != nil {
		b.Fatal(err)
	}
	var began time.Time
	report, err := check.Follow(b.Context(), recording, check.Options{}, func() (bool, error) {
		if !began.IsZero() {
			times = append(times, time.Since(began))
		}
		if ends = ends[1:]; len(ends) <= 1 { // the last ends with the recorders' leaving
			return false, nil
		}
		source.last, began = ends[0], time.Now()
		return recording.Extend(b.Context())
	}, func(verdict.Finding) {})
	if err != nil || len(report.Findings) > 0 || len(times) == 0 {
		b.Fatalf("%d changes: %+v, %v", len(times), report.Findings, err)
	}
	return times
}

func BenchmarkCloudOVN(b *testing.B) {
	folder := largeCloud(b, b.TempDir())
	b.Run("check of 1000 ports", func(b *testing.B) { benchmarkCheck(b, 0, filepath.Join(folder, "snapshot")) })
	b.Run("follow 1000 ports", func(b *testing.B) {
		var times []time.Duration
		for b.Loop() {
			times = followACLs(b, filepath.Join(folder, "changes.med"))
		}
		slices.Sort(times)
		b.ReportMetric(float64(times[len(times)/2].Microseconds())/1000, "ms/change")
	})
}

// importGameDay returns the recorded cloud and its databases as one trace.
func importGameDay(b testing.TB) string {
	trace, args := filepath.Join(b.TempDir(), "all.med"), []string{"import"}
	for _, name := range []string{"hv1.med", "hv2.med", "hv3.med", "db/ovnnb_db.db", "db/ovnsb_db.db"} {
		args = append(args, testenv.Corpus(b, "incidents/ovn-cloud", name))
	}
	wantMed(b, 0, append(args, "-o", trace)...)
	return trace
}

func BenchmarkCheckGameDayOVN(b *testing.B) { benchmarkCheck(b, 1, importGameDay(b)) }
