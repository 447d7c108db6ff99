package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/testkit/testenv"
)

// An osKen is the controller of testdata/record/controller.py, on port 6653 of a rig.
type osKen struct {
	*exec.Cmd
	t *testing.T
}

func (r *recordRig) startOSKen(args ...string) *osKen {
	r.t.Helper()
	testenv.Programs(r.t, "osken-manager", "ss")
	app, err := filepath.Abs("testdata/record/controller.py")
	if err != nil {
		r.t.Fatal(err)
	}
	cmd := exec.Command("osken-manager", append(args, "--ofp-listen-host=127.0.0.1", "--ofp-tcp-listen-port=6653", "--ofp-ssl-listen-port=6653", app)...)
	cmd.Dir, cmd.Env = r.t.TempDir(), append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	r.ns.Background(cmd)
	eventually(r.t, "os-ken listens", func() bool { return strings.Contains(r.ns.Run("ss", "-ltn"), ":6653") })
	return &osKen{cmd, r.t}
}

// round has the controller change both switches, and waits for that.
func (c *osKen) round(number int) {
	c.t.Helper()
	if err := os.WriteFile(filepath.Join(c.Dir, fmt.Sprint("round-", number)), nil, 0o600); err != nil {
		c.t.Fatal(err)
	}
	eventually(c.t, "the controller has finished its round", func() bool {
		_, err := os.Stat(filepath.Join(c.Dir, fmt.Sprint("done-", number)))
		return err == nil
	})
}

// addControlledPair adds the bridges s1 and s2, joined at port 1, with a controller.
func (r *recordRig) addControlledPair(controller string, settings ...string) {
	r.t.Helper()
	for i, peer := range []string{"2", "1"} {
		n := fmt.Sprint(i + 1)
		r.AddBridge("s"+n, append(settings, strings.Fields(fmt.Sprintf(`other_config:datapath-id=%016d controller=@c
			-- --id=@c create controller target=%q max_backoff=1000 inactivity_probe=60000
			-- add-port s%s p%s -- set interface p%s type=patch options:peer=p%s ofport_request=1`, i+1, controller, n, n, n, peer))...)...)
	}
}

func TestRecordRealControllerThroughTheProxy(t *testing.T) {
	r := newRecordRig(t)
	controller := r.startOSKen()
	r.addControlledPair("tcp:127.0.0.1:6633")
	r.Ofctl("add-flow", "s1", "table=9,reg1=7,actions=drop") // from before, which only a dump can tell
	recorder := r.record("--proxy", "6633=6653", "--discover", "--dump-every", "300ms")
	var dumps []bridgeDump
	for round := 1; round <= 4; round++ {
		controller.round(round)
		for _, bridge := range []string{"s1", "s2"} {
			d := r.dump(bridge)
			d.at = time.Now() // a message is stamped before the switch has it
			dumps = append(dumps, d)
		}
	}
	r.awaitLink("s1:1", "s2:1")
	r.awaitDump()
	recorder.stop()

	r.wantPast(dumps...)
	r.wantNoDrift()
	if surprises, _ := os.ReadFile(filepath.Join(controller.Dir, "surprises")); len(surprises) > 0 {
		t.Errorf("the controller saw the proxy's own exchanges:\n%s", surprises)
	}
	if info := r.info(); info.Counts["flow_mod"] != 2*(1+4*300) || info.Counts["error"] == 0 || len(info.Gaps) > 0 {
		t.Errorf("%+v", info)
	}
}

func TestRecordTLSOnBothSides(t *testing.T) {
	r := newRecordRig(t)
	testenv.Programs(t, "ovs-pki", "openssl")
	pki := t.TempDir()
	for _, args := range []string{"init", "req+sign switch switch", "req+sign controller controller"} {
		cmd := r.Command(t.Context(), "ovs-pki", append(strings.Fields(args), "--batch", "--dir="+pki+"/pki", "--log="+pki+"/log")...)
		cmd.Dir = pki
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("ovs-pki %s: %v\n%s", args, err, out)
		}
	}
	// Each of these is a key, a certificate and the authority that the other side is checked by.
	asSwitch := []string{pki + "/switch-privkey.pem", pki + "/switch-cert.pem", pki + "/pki/controllerca/cacert.pem"}
	asController := []string{pki + "/controller-privkey.pem", pki + "/controller-cert.pem", pki + "/pki/switchca/cacert.pem"}
	controller := r.startOSKen("--ctl-privkey", asController[0], "--ctl-cert", asController[1], "--ca-certs", asController[2])
	r.Vsctl(append([]string{"set-ssl"}, asSwitch...)...)
	r.addControlledPair("ssl:127.0.0.1:6633")
	record := func(switchCA, controllerCA string) *recorderProcess {
		return r.record("--proxy", "ssl:6633=ssl:6653", "--tls-key", asController[0], "--tls-cert", asController[1], "--tls-ca", switchCA,
			"--controller-key", asSwitch[0], "--controller-cert", asSwitch[1], "--controller-ca", controllerCA)
	}

	recorder := record(asSwitch[2], asSwitch[2])
	recorder.await("TLS with the switch at 127.0.0.1 failed")
	recorder.stop()
	recorder = record(asController[2], asController[2])
	recorder.await("turned away: x509")
	recorder.stop()
	if nodes := r.info().Nodes; len(nodes) > 0 {
		t.Errorf("recorded without trust: %v", nodes)
	}

	record(asController[2], asSwitch[2])
	controller.round(1)
	if d := r.caughtUp("s2"); strings.Count(d.flows, "\n") < 50 {
		t.Errorf("too few flows:\n%s", d.flows)
	}
}

// A bridge in standalone mode flushes its flows when its controller has been gone for a while, and
// no message on the channel says so.
func TestRecordStandaloneBridgeLosesItsController(t *testing.T) {
	watched := newRecordRig(t)
	proxied := *watched
	proxied.trace += ".proxy"
	controller := watched.startOSKen()
	watched.addControlledPair("tcp:127.0.0.1:6633", "fail_mode=standalone")
	watched.record("--ovs")
	proxied.record("--proxy", "6633=6653")
	controller.round(1)
	before := watched.caughtUp("s1")

	_ = controller.Process.Kill()
	watched.Vsctl("set", "controller", "s1", "inactivity_probe=5000") // it gives up after three times this
	eventually(t, "the bridge flushes its flows", func() bool { return watched.dump("s1").flows == "" })
	after := watched.caughtUp("s1")
	watched.wantPast(before, after)
	shown := proxied.med("show", proxied.trace, "s1", "--json", "--at", after.time())
	if !strings.Contains(shown.stdout, "lost its controller") {
		t.Errorf("from the channel alone, the rules should be uncertain:\n%.500s%s", shown.stdout, shown.stderr)
	}

	watched.startOSKen()
	proxied.wantPast(before, proxied.caughtUp("s1"))
}
