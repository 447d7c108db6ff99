package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/med/med/internal/testkit/netnstest"
	"github.com/med/med/internal/testkit/ovntest"
	"github.com/med/med/internal/testkit/testenv"
)

func wantPrinted(t testing.TB, printed string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(printed, phrase) {
			t.Errorf("want %q in:\n%s", phrase, printed)
		}
	}
}

func TestCommandsSpeakInOVNsNames(t *testing.T) {
	const (
		acl    = "ACL on port group pg_db: to-lport 2000 (outport == @pg_db && tcp.dst >= 5000 && tcp.dst <= 6000) drop"
		packet = "in_port=tap-web1,tcp,dl_src=fa:16:3e:01:01:0b,dl_dst=fa:16:3e:01:01:01,nw_src=10.1.1.11,nw_dst=10.1.2.11,tp_dst=5432"
	)
	way := wantMed(t, 0, "trace", cloud, "hv1/br-int", packet)
	if wantPrinted(t, way, "chassis hv1\n    port web1\n    switch a1\n", "router ra\n    switch a2\n  chassis hv2\n", acl, "@pg_db = {db}"); strings.Contains(way, "resubmit") {
		t.Errorf("the rules are shown without --flows:\n%s", way)
	}
	wantPrinted(t, wantMed(t, 0, "trace", cloud, "hv1/br-int", packet, "--flows"), "resubmit", "ls_out_acl, priority 3000", "from "+acl)
	wantPrinted(t, wantMed(t, 0, "trace", cloud, "hv1/br-int", packet, "--since", "end-6s"), "delivered: web1 → a1 → ra → a2 → db", "dropped: web1 → a1 → ra → a2,")
	wantPrinted(t, wantMed(t, 0, "log", cloud, "--kind", "ovsdb"), acl+" was added  # ovn-nbctl")
	wantPrinted(t, wantMed(t, 0, "tables", cloud), "took to reach each chassis", "0 differences")
	wantPrinted(t, wantMed(t, 0, "topology", cloud, "--logical", "--format", "svg"), ">web1<", ">public<")
	wantPrinted(t, wantMed(t, 0, "info", cloud), "hosts    7: ")
}

func TestDatabasesAreRecordedAndSavedOverTLS(t *testing.T) {
	ns, central, pki := netnstest.New(t, "record"), ovntest.Start(t), t.TempDir()
	testenv.Programs(t, "openssl")
	key, certificate := filepath.Join(pki, "key.pem"), filepath.Join(pki, "certificate.pem")
	ns.Run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ovn", "-keyout", key, "-out", certificate)
	// A relay serves the northbound database on the loopback of the recorder's namespace.
	ns.Background(exec.Command("ovsdb-server", "-vsyslog:off", "--unixctl="+filepath.Join(pki, "ctl"), "--remote=pssl:6641:127.0.0.1",
		"-p", key, "-c", certificate, "-C", certificate, "relay:OVN_Northbound:unix:"+filepath.Join(central.Dir(), "ovnnb_db.sock")))
	t.Setenv("OVN_RUNDIR", central.Dir())
	t.Setenv("OVN_NB_DB", "ssl:127.0.0.1:6641")
	t.Setenv("OVN_SB_DB", "")
	identity := []string{"--ovn-cert", certificate, "--ovn-key", key, "--ovn-ca", certificate}
	snapshot := func(flags ...string) string {
		folder := t.TempDir()
		return ns.Run(medPath, append([]string{"snapshot", "--no-netns", folder}, flags...)...) + fmt.Sprint(os.ReadDir(folder))
	}
	t.Setenv("OVS_RUNDIR", t.TempDir())
	eventually(t, "the snapshot has both databases", func() bool { return strings.Contains(snapshot(identity...), "- ovnnb_db.db - ovnsb_db.db") })
	wantPrinted(t, snapshot(), "ovnnb_db.db: ssl:127.0.0.1:6641: a certificate is needed")

	trace := filepath.Join(t.TempDir(), "t.med")
	recorder := startRecorderProcess(t, ns, medCommand(t, append([]string{"record", "--ovn", "-o", trace}, identity...)...))
	central.Nbctl("--wait=sb", "ls-add", "net")
	eventually(t, "the change is in the trace", func() bool {
		log := runMed(t, "log", trace).stdout
		return strings.Contains(log, "switch net was added") && strings.Contains(log, "Datapath_Binding added")
	})
	recorder.stop()
}
