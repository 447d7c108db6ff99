package faultspec

import (
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/med/med/internal/codec/textfile"
)

// flagsOf reads "name=value" pairs, with ";" between them.
func flagsOf(text string) Values {
	values := Values{}
	for pair := range strings.SplitSeq(text, ";") {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = Value{Texts: append(values[name].Texts, value)}
	}
	return values
}

func planOf(yaml, flags string) (*Plan, error) {
	scenario, err := parse(textfile.FromString("s.yaml", yaml))
	if err != nil {
		return nil, err
	}
	return scenario.Plan(flagsOf(flags), nil)
}

func TestFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"flows=1 of 3 devices;loss=100%":             "100% loss on 33.333% of flows coming in on eth0",
		"flows=0.1%;loss=2.5 %;burst=4":              "2.5% loss in bursts of 4 on 0.1% of flows",
		"delay=100MS;jitter=5ms;distribution=Normal": "100ms delay with 5ms normal jitter",
		"reorder=25%": "10ms delay, 25% reordering",
		"rate=1.5Mbit/s;port=https, 8000-8099;protocol=TCP":   "a limit of 1.5 Mbit/s on 100% of flows of tcp with port 443 or 8000-8099",
		"partition=192.0.2.9/24;partition=2001:db8::1":        "100% loss on 100% of flows to or from 192.0.2.0/24 or 2001:db8::1/128 in and out of eth0",
		"partition=::ffff:192.0.2.9;direction=out":            "192.0.2.9/32 going out of eth0",
		"dns-redirect=192.0.2.80;dns-name=*.Example.com.":     "DNS for example.com redirected to 192.0.2.80",
		"refuse-new=true;symmetric=true;seed=0;iface=eth0,e1": "no new connections on 100% of flows coming in on eth0, e1, seed 0, symmetric",
	} {
		plan, err := new(Scenario).Plan(flagsOf("iface=eth0;"+flags), nil)
		if err != nil {
			t.Errorf("%s: %v", flags, err)
		} else if got := plan.Steps[0][0].String(); !strings.Contains(got, want) || plan.Control != 0 {
			t.Errorf("%s gives %q, want %q and no control", flags, got, want)
		}
	}
}

func TestNonsenseIsRefused(t *testing.T) {
	for flags, want := range map[string]string{
		"flows=33%":                     "does nothing",
		"loss=0%":                       "does nothing",
		"loss=101%":                     "--loss",
		"loss=-1%":                      "--loss",
		"loss=NaN%":                     "--loss",
		"loss=0.5":                      "such as 33%",
		"loss=1%;loss=2%":               "one value",
		"loss=1%;flows=0.01%":           "from 0.1%",
		"loss=1%;flows=4 of 3":          "--flows",
		"loss=1%;flows=0/0":             "--flows",
		"loss=1%;for=0s":                "has an end",
		"loss=1%;for=-5s":               "negative",
		"loss=1%;seed=-1":               "--seed",
		"loss=1%;patience=0s":           "patience",
		"loss=1%;port=70000":            "--port",
		"loss=1%;port=90-80":            "--port",
		"loss=1%;port=80;protocol=icmp": "matches nothing",
		"loss=1%;from=::1;to=192.0.2.1": "matches nothing",
		"loss=1%;to=example.com":        "--to",
		"loss=1%;dns-block=true":        "no other impairment",
		"loss=90%;burst=2":              "at least 9 packets",
		"link-down=true":                "only inside a lab",
		"delay=100":                     "not a duration",
		"delay=2h":                      "0s to 1m",
		"delay=1ms;jitter=5ms":          "jitter needs",
		"delay=1ms;distribution=normal": "needs jitter",
		"rate=10mbps":                   "such as 10mbit",
		"dns-name=example.com":          "needs dns-block",
		"dns-block=true;dns-name=a b":   "--dns-name",
		"refuse-new=true;protocol=udp":  "acts on tcp",
	} {
		if _, err := new(Scenario).Plan(flagsOf("iface=eth0;"+flags), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flags, err, want)
		}
	}
}

func TestOnlyNamingAServiceAimsAtIt(t *testing.T) {
	for flags, want := range map[string][]string{
		"loss=1%":             {"SSH", "DNS"},
		"loss=1%;port=1-1024": {"SSH", "DNS"},
		"partition=192.0.2.1": {"SSH", "DNS"},
		"loss=1%;port=ssh":    {"DNS"},
		"loss=1%;port=53":     {"SSH"},
		"dns-block=true":      {"SSH"},
	} {
		fault, err := Choice(flagsOf(flags), nil)
		var got []string
		for _, service := range fault.Spared {
			got = append(got, service.Name)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s spares %v, want %v: %v", flags, got, want, err)
		}
	}
}

func TestShippedScenarios(t *testing.T) {
	want := map[string][][2]float64{ // flows and loss
		"device-failure":     {{0.05, 1}, {0.1, 1}, {0.2, 1}, {0.33, 1}},
		"congestion-5":       {{0.05, 0.05}, {0.05, 0.2}, {0.05, 0.35}, {0.05, 0.5}},
		"congestion-33":      {{0.33, 0.05}, {0.33, 0.2}, {0.33, 0.35}, {0.33, 0.5}},
		"no-new-connections": {{1, 0}},
	}
	for _, name := range Shipped() {
		scenario, err := Load(name)
		if err != nil {
			t.Fatal(err)
		}
		plan, err := scenario.Plan(flagsOf("iface=eth0;for=5s"), nil)
		if err != nil {
			t.Fatal(err)
		}
		var got [][2]float64
		for _, step := range slices.Concat(plan.Steps...) {
			got = append(got, [2]float64{step.Share, step.Impairment.Loss})
			if step.Seed != plan.Steps[0][0].Seed || time.Duration(step.For) != 5*time.Second {
				t.Errorf("%s: a step has seed %d and lasts %s", name, step.Seed, step.For)
			}
		}
		if !slices.Equal(got, want[name]) || plan.Control != 5*time.Second || scenario.Description == "" {
			t.Errorf("%s: %v after a control of %s", name, got, plan.Control)
		}
	}
}

func TestTheManualsScenario(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/faults.md")
	if err != nil {
		t.Fatal(err)
	}
	text := string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(manual)[1])
	plan, err := planOf(text, "lanes=userspace")
	if err != nil || len(plan.Steps) != 6 || len(plan.Probes) != 2 {
		t.Fatalf("%+v, %v", plan, err)
	}
	typed := strings.NewReplacer("\n", "\r\n", "dns-name", "DNS_Name", "steps", "Steps").Replace(text)
	if again, err := planOf(typed, "lanes=userspace"); err != nil || !reflect.DeepEqual(plan, again) {
		t.Errorf("as typed elsewhere it gives %+v, %v", again, err)
	}
}

func TestMistakesInAScenarioNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "s.yaml: the scenario has no",
		"- loss: 5%":                       "s.yaml:1: expected settings",
		"loss: 5%\nflowz: 3%":              `s.yaml:2: unknown key "flowz"; did you mean "flows"?`,
		"loss: 5%\nLoss: 6%":               "s.yaml:2:",
		"loss: 5%\nto:":                    "s.yaml:2: to:",
		"loss: 5%\nto: []":                 "s.yaml:2: to",
		"steps:\n- loss: 5%\n- loss: lots": "s.yaml:3: loss:",
		"steps:\n- loss: 5%\n- flows: 5%":  "s.yaml:3: the fault does nothing",
		"steps:\n- {loss: 5%, probe: x}":   "s.yaml:2: probe holds for the whole",
		"steps:\n- faults:\n  - {loss: 5%, for: 1s}": "s.yaml:3: for holds for a whole step",
		"faults: []":                          "s.yaml:1: faults must be a list",
		"steps:\n- loss: {from: 5%, to: 50%}": "s.yaml:2: loss takes a value",
	} {
		if _, err := planOf(text, "iface=eth0"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzScenario(f *testing.F) {
	f.Add("flows: 1 of 3\nsteps:\n- {delay: 0ms..1s, stages: 3, port: [80, 1-9]}\n- &a {rate: 1mbit..1kbit}\n- *a")
	f.Add("dns-redirect: ::1\ndns-name: example.com\nfor: 1s")
	f.Fuzz(func(t *testing.T, text string) {
		plan, err := planOf(text, "iface=eth0")
		if err != nil {
			return
		}
		if len(plan.Steps) == 0 {
			t.Fatal("a plan with no steps")
		}
		for _, step := range slices.Concat(plan.Steps...) {
			if err := Validate(&step); err != nil {
				t.Fatal(err)
			}
		}
	})
}

var testLab = Lab{
	"h2": {Addresses: []netip.Addr{netip.MustParseAddr("10.2.0.2"), netip.MustParseAddr("2001:db8::2")}, Ports: []Port{{ID: "eth0", Peers: []string{"s1"}}}},
	"s1": {Ports: []Port{{"1", "s1-h2", []string{"h2"}}, {"2", "s1-r1", []string{"r1"}}, {"3", "", []string{"r1"}}}},
}

func TestNamesOfALab(t *testing.T) {
	const h2 = "10.2.0.2/32 or 2001:db8::2/128"
	for text, want := range map[string]string{
		"partition: h2":                       "[h2: 100% loss on 100% of flows to or from " + h2 + " in and out of eth0",
		"{from: h2, delay: 1s}":               "[h2: 1s delay on 100% of flows from " + h2 + " going out of eth0",
		"{to: h2, loss: 5%, iface: s1:r1}":    "[s1: 5% loss on 100% of flows to " + h2 + " coming in on 2, 3",
		"{flap: 1s, iface: [s1:s1-h2, r1:x]}": "[s1: 1 down and up every 1s r1: x down and up every 1s]",
		"node-down: s1":                       "[s1: 1, 2, 3 down]",
		"{to: h3, loss: 5%}":                  `no host or node "h3"`,
		"{to: s1, loss: 5%}":                  "s1 has no IP address",
		"{node-down: s1, flows: 5%}":          "all flows",
		"{node-down: s1, delay: 1s}":          "no other impairment",
		"{node-down: s1, flap: 1ms}":          "at least 100ms",
		"netns: s1\nsteps:\n- {iface: 1, link-down: yes}\n- faults: [{node-down: h2}, {iface: r1:x, flap: 2s}]": "[s1: 1 down][h2: eth0 down r1: x down and up every 2s]",
		"stages: 2\nfaults: [{node-down: h2}, {iface: r1:x, delay: 0s..1s}]":                                    "[h2: eth0 down][h2: eth0 down r1: 1s delay",
	} {
		scenario, err := parse(textfile.FromString("s.yaml", text))
		if err != nil {
			t.Fatal(err)
		}
		plan, err := scenario.Plan(nil, testLab)
		got := fmt.Sprint(err)
		for i := 0; err == nil && i < len(plan.Steps); i++ {
			var faults []string
			for _, f := range plan.Steps[i] {
				faults = append(faults, f.Node+": "+f.String())
			}
			got += fmt.Sprint(faults)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s", text, got)
		}
	}
}
