package changefile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/testenv"
)

const example = `# Move the path.
s2 add priority=100,ip,nw_dst=192.0.2.2,actions=output:uplink  # by name
s2 group add group_id=1,type=select,bucket=output:2,bucket=output:3

barrier
s1 flow delete_strict priority=100,ip,nw_dst=192.0.2.2
r1 route replace 198.51.100.0/24 via 192.0.2.9 dev eth1
s1 port 2 down
s1 meter add meter=1,kbps,band=type=drop,rate=5
`

func parse(text string) ([]Step, error) {
	return Parse(textfile.FromString("f", text), func(node string) (*ofctl.Names, error) {
		if len(node) > 2 {
			return nil, fmt.Errorf("no node %s", node)
		}
		return ofctl.NewNames([]flow.Port{{Number: 3, Name: "uplink"}}), nil
	})
}

// updates returns what steps do, without where they stood.
func updates(t *testing.T, text string) []Step {
	t.Helper()
	steps, err := parse(text)
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	for i := range steps {
		steps[i].Line, steps[i].Text = 0, ""
	}
	return steps
}

func TestEachKindOfLine(t *testing.T) {
	steps, err := parse(example)
	if err != nil || len(steps) != 7 {
		t.Fatalf("%d steps, %v", len(steps), err)
	}
	first := steps[0]
	if first.Line != 2 || first.Node != "s2" || !strings.HasSuffix(first.String(), "output:uplink") ||
		ofctl.FormatUpdate(first.Switch) != "add priority=100,ip,nw_dst=192.0.2.2 actions=output:3" {
		t.Errorf("first step: %+v", first)
	}
	if !steps[2].Barrier || steps[2].Line != 5 || steps[4].Router.Route.Dst.String() != "198.51.100.0/24" || *steps[5].Port != (PortState{Port: "2"}) {
		t.Errorf("steps: %+v", steps)
	}
}

func TestPrintedAndPastedFilesMeanTheSame(t *testing.T) {
	want := updates(t, example)
	var printed, numbered string
	for _, step := range want {
		printed += step.String() + "\n"
	}
	for i, line := range strings.Split(example, "\n") {
		numbered += fmt.Sprintf("%4d  %s\r\n", i+1, line)
	}
	for _, text := range []string{
		printed, numbered, "```\n$ cat change\n" + example + "```",
		strings.NewReplacer("barrier", "BARRIER", " add", "\tAdd", "port 2 down", "Port 2 DOWN", "group ", "Group ").Replace(example),
	} {
		if got := updates(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngives %+v\nwant  %+v", text, got, want)
		}
	}
}

func TestDatapathIDsAreNotLineNumbers(t *testing.T) {
	if steps := updates(t, "1 delete\n2 port 1 up\n"); steps[0].Node != "1" || steps[1].Node != "2" {
		t.Errorf("steps: %+v", steps)
	}
}

func TestAnIgnoredFieldIsAWarning(t *testing.T) {
	steps := updates(t, "s1 delete nw_dst=192.0.2.1\ns1 delete udp,tp_dst=53\n")
	if !strings.HasPrefix(steps[0].Warning, "nw_dst needs ip") || steps[1].Warning != "" {
		t.Errorf("warnings: %q, %q", steps[0].Warning, steps[1].Warning)
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for line, want := range map[string]string{
		"barier":                    `did you mean "barrier"?`,
		"s1 barrier":                "stands alone",
		"s100 delete":               "no node s100",
		"add ip,actions=1":          "must start with a node's name",
		"s1 ad ip,actions=1":        `did you mean "add"?`,
		"s1 rotue add default":      `did you mean "route"?`,
		"s1 add actions=output:upl": `unknown port "upl"`,
		"s1 port 2":                 "port PORT down",
		"r1 route add 192.0.2.0/99": "99",
	} {
		if _, err := parse("barrier\n" + line); err == nil || !strings.HasPrefix(err.Error(), "f:2: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", line, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(example)
	f.Fuzz(func(t *testing.T, text string) {
		steps, _ := parse(text)
		for _, s := range steps {
			if !s.Barrier && s.Switch == nil && s.Router == nil && s.Port == nil {
				t.Errorf("line %d does nothing", s.Line)
			}
		}
	})
}

func BenchmarkParseStanford(b *testing.B) {
	file, err := textfile.Read(testenv.Corpus(b, "stanford", "updates.txt"))
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if steps, err := Parse(file, nil); err != nil || len(steps) != 7680 {
			b.Fatalf("%d steps, %v", len(steps), err)
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms")
}
