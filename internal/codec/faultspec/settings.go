// Package faultspec turns what people write, as flags or in a scenario file, into valid faults.
package faultspec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/network"
)

// A Form says how many values a setting takes.
type Form int

// The forms of setting.
const (
	Single   Form = iota
	Switch        // true or false
	List          // any number, also with commas between them
	Repeated      // any number, each of which may hold commas
)

// A Setting is a flag of med frack, and the key of the same name in a scenario file.
type Setting struct {
	Name string
	Form Form
	// Help names its value in backquotes.
	Help string
	// Whole says that the setting holds for a whole scenario, and that no step may change it.
	Whole bool
	set   func(*spec, string) error
}

// A spec is what one set of values comes to.
type spec struct {
	network.Fault
	Watch
	namespace, lanes string
	control          network.Duration
	stages           int
	partition        bool
	lab              Lab
	// named is the first host that the aim names, with the way that its packets cross its own interfaces.
	named    string
	namedWay network.Direction
	nodeDown string
}

// Watch says how the network is watched while faults are on.
type Watch struct {
	Heartbeat      string
	Health         []string
	HealthCommands []string
	// Patience is how long a check or the heartbeat may go without success.
	Patience  network.Duration
	Probes    []string
	ProbeFrom string
}

// Settings lists every setting, in the order in which help shows them.
var Settings = []Setting{
	{"netns", Single, "the network namespace, or in a lab the node, of that `NAME`", false, func(s *spec, v string) error { return keep(&s.namespace, v, word) }},
	{"iface", List, "the interface of that `NAME`, or NODE:NAME, where packets come in (repeatable)", false, func(s *spec, v string) error { return add(&s.Interfaces, v, word) }},
	{"direction", Single, "the `WAY` across it: in, out or both (default in; both for a partition or DNS)", false, func(s *spec, v string) error { return keep(&s.Direction, v, direction) }},
	{"for", Single, "the `DURATION` of the fault, or of each step (default 1m; 10m with a command)", false, func(s *spec, v string) error { return keep(&s.For, v, duration) }},
	{"flows", Single, "the `SHARE` of flows to hit: 0.1% to 100%, or \"1 of 3\" (default 100%)", false, func(s *spec, v string) error { return keep(&s.Share, v, share) }},
	{"seed", Single, "the `NUMBER` that picks those flows (default: a new one)", false, func(s *spec, v string) error { return keep(&s.Seed, v, seed) }},
	{"symmetric", Switch, "hit both directions of a flow, or neither", false, func(s *spec, v string) error { return keep(&s.Symmetric, v, boolean) }},
	{"from", List, "aim at packets from an address, a `PREFIX` or a lab's host (repeatable)", false, func(s *spec, v string) error { return s.aim(&s.Aim.From, v, network.Out) }},
	{"to", List, "aim at packets to an address, a `PREFIX` or a lab's host (repeatable)", false, func(s *spec, v string) error { return s.aim(&s.Aim.To, v, network.In) }},
	{"address", List, "aim at packets to or from an address, a `PREFIX` or a lab's host (repeatable)", false, func(s *spec, v string) error { return s.aim(&s.Aim.Addresses, v, network.Both) }},
	{"port", List, "aim at a `PORT` at either end: 443, 8000-8099, ssh or dns (repeatable)", false, func(s *spec, v string) error { return add(&s.Aim.Ports, v, portRange) }},
	{"protocol", List, "aim at a `PROTOCOL`: tcp, udp, sctp, icmp, icmp6 or a number (repeatable)", false, func(s *spec, v string) error { return add(&s.Aim.Protocols, v, protocol) }},

	{"loss", Single, "lose a `SHARE` of their packets", false, func(s *spec, v string) error { return keep(&s.Impairment.Loss, v, share) }},
	{"burst", Single, "lose them in bursts of this many `PACKETS` on average", false, func(s *spec, v string) error { return keep(&s.Impairment.Burst, v, number) }},
	{"delay", Single, "delay their packets by a `DURATION`", false, func(s *spec, v string) error { return keep(&s.Impairment.Delay, v, duration) }},
	{"jitter", Single, "vary the delay by a `DURATION`", false, func(s *spec, v string) error { return keep(&s.Impairment.Jitter, v, duration) }},
	{"distribution", Single, "the jitter's `SHAPE`: uniform, normal, pareto or paretonormal", false, func(s *spec, v string) error { return keep(&s.Impairment.Distribution, v, lower) }},
	{"corrupt", Single, "flip a bit in a `SHARE` of their packets", false, func(s *spec, v string) error { return keep(&s.Impairment.Corrupt, v, share) }},
	{"duplicate", Single, "send a `SHARE` of their packets twice", false, func(s *spec, v string) error { return keep(&s.Impairment.Duplicate, v, share) }},
	{"reorder", Single, "let a `SHARE` of their packets skip the delay (10ms, if none is given)", false, func(s *spec, v string) error { return keep(&s.Impairment.Reorder, v, share) }},
	{"rate", Single, "limit them, together, to a `RATE` such as 10mbit", false, func(s *spec, v string) error { return keep(&s.Impairment.Rate, v, rate) }},
	{"refuse-new", Switch, "drop the packets that open TCP connections", false, func(s *spec, v string) error { return keep(&s.Impairment.RefuseNew, v, boolean) }},
	{"partition", List, "drop all to and from an address, a `PREFIX` or a lab's host (repeatable)", false, func(s *spec, v string) error { s.partition = true; return s.aim(&s.Aim.Addresses, v, network.Both) }},
	{"dns-block", Switch, "drop DNS queries", false, func(s *spec, v string) error { return keep(&s.Impairment.DNS.Block, v, boolean) }},
	{"dns-delay", Single, "delay DNS queries by a `DURATION`", false, func(s *spec, v string) error { return keep(&s.Impairment.DNS.Delay, v, duration) }},
	{"dns-redirect", List, "answer DNS queries with an `ADDRESS`, or those of a lab's host (repeatable)", false, func(s *spec, v string) error { return s.redirect(v) }},
	{"dns-name", List, "only for a `DOMAIN` and the names below it (repeatable)", false, func(s *spec, v string) error { return add(&s.Impairment.DNS.Names, v, domain) }},
	{"link-down", Switch, "in a lab, take the interfaces down", false, func(s *spec, v string) error { return keep(&s.Impairment.Down, v, boolean) }},
	{"flap", Single, "in a lab, take them down and up again in each `DURATION`", false, func(s *spec, v string) error { return keep(&s.Impairment.Flap, v, duration) }},
	{"node-down", Single, "in a lab, take down every link of the node or host of that `NAME`", false, func(s *spec, v string) error { return keep(&s.nodeDown, v, word) }},
	{"lanes", Single, "the `KIND` of lane: netem or userspace (default: netem if the kernel has it)", true, func(s *spec, v string) error { return keep(&s.lanes, v, laneKind) }},

	{"heartbeat", Single, "end the fault when this http, https or tcp `URL` stops answering", true, func(s *spec, v string) error { return keep(&s.Heartbeat, v, word) }},
	{"health", Repeated, "end it when this http, https or tcp `URL` fails (repeatable)", true, func(s *spec, v string) error { return add(&s.Health, v, word) }},
	{"health-command", Repeated, "end it when this shell `COMMAND` fails (repeatable)", true, func(s *spec, v string) error { return add(&s.HealthCommands, v, word) }},
	{"patience", Single, "the `DURATION` that those may take to answer (default 2s)", true, func(s *spec, v string) error { return keep(&s.Patience, v, duration) }},
	{"probe", Repeated, "measure a `URL`: ping://HOST, tcp://HOST:PORT or dns://SERVER/NAME (repeatable)", true, func(s *spec, v string) error { return add(&s.Probes, v, word) }},
	{"probe-from", Single, "the namespace or node, by `NAME`, that probes start in (default: the fault's)", true, func(s *spec, v string) error { return keep(&s.ProbeFrom, v, word) }},
	{"control", Single, "first run with no fault for a `DURATION` (default: up to 10s in a scenario, 2s with probes)", true, func(s *spec, v string) error { return keep(&s.control, v, duration) }},
	{"stages", Single, "the `NUMBER` of steps that a ramp such as 5%..33% takes (default 5)", false, func(s *spec, v string) error { return keep(&s.stages, v, stages) }},
}

func keep[T any](field *T, text string, parse func(string) (T, error)) (err error) {
	*field, err = parse(text)
	return err
}

func add[T comparable](list *[]T, text string, parse func(string) (T, error)) error {
	value, err := parse(text)
	if !slices.Contains(*list, value) {
		*list = append(*list, value)
	}
	return err
}

// A Value is what was written for a setting. File is empty for a flag.
type Value struct {
	Texts []string
	File  string
	Line  int
}

// Values holds settings by name.
type Values map[string]Value

func (v Value) blame(name string, err error) error {
	if v.File == "" {
		return fmt.Errorf("--%s: %w", name, err)
	}
	return &textfile.Error{File: v.File, Line: v.Line, Err: fmt.Errorf("%s: %w", name, err)}
}

// merge lays each set of values over those before it.
func merge(layers ...Values) Values {
	merged := Values{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// rampSign stands between the two ends of a ramp.
const rampSign = ".."

// ramped are the settings that interpolate sets.
var ramped = []string{"flows", "loss", "burst", "delay", "jitter", "corrupt", "duplicate", "reorder", "rate", "dns-delay"}

// ends returns the specs at the start and the end of the values' ramps, and whether there is any.
func (values Values) ends(defaults spec) (first, last spec, ramps bool, err error) {
	first, last = defaults, defaults
	for _, setting := range Settings {
		value := values[setting.Name]
		if len(value.Texts) > 1 && setting.Form < List {
			return first, last, false, value.blame(setting.Name, errors.New("takes one value"))
		}
		for _, text := range setting.split(value.Texts) {
			start, end, isRamp := strings.Cut(text, rampSign)
			if isRamp && slices.Contains(ramped, setting.Name) {
				ramps = true
			} else {
				start, end = text, text
			}
			if err = setting.set(&first, strings.TrimSpace(start)); err == nil {
				err = setting.set(&last, strings.TrimSpace(end))
			}
			if err != nil {
				return first, last, false, value.blame(setting.Name, err)
			}
		}
	}
	return first, last, ramps, nil
}

func (s Setting) split(texts []string) []string {
	if s.Form != List || len(texts) == 0 {
		return texts
	}
	return strings.Split(strings.Join(texts, ","), ",")
}

// interpolate returns the spec that lies a part of the way from first to last.
func interpolate(first, last spec, part float64) spec {
	s := first
	i, end := &s.Impairment, last.Impairment
	for field, target := range map[*float64]float64{
		&s.Share: last.Share, &i.Loss: end.Loss, &i.Burst: end.Burst, &i.Corrupt: end.Corrupt, &i.Duplicate: end.Duplicate, &i.Reorder: end.Reorder,
	} {
		*field = between(*field, target, part)
	}
	for field, target := range map[*network.Duration]network.Duration{&i.Delay: end.Delay, &i.Jitter: end.Jitter, &i.DNS.Delay: end.DNS.Delay} {
		*field = between(*field, target, part)
	}
	i.Rate = between(i.Rate, end.Rate, part)
	return s
}

func between[T float64 | uint64 | network.Duration](first, last T, part float64) T {
	if part == 1 || first == last {
		return last
	}
	const digits = 1e9 // so that a stage is 35%, and not a hair above it
	return T(math.Round((float64(first)+part*(float64(last)-float64(first)))*digits) / digits)
}

// fault fills in what follows from the other settings.
func (s spec) fault() network.Fault {
	const overtaken = 10 * time.Millisecond
	f := s.Fault
	if s.partition && !f.Impairment.AffectsEveryPacket() && !f.Impairment.RefuseNew {
		f.Impairment.Loss = 1
	}
	if f.Impairment.Reorder > 0 && f.Impairment.Delay == 0 {
		f.Impairment.Delay = network.Duration(overtaken)
	}
	if i := &f.Impairment; i.Down || i.Flap > 0 || s.nodeDown != "" {
		i.Down, i.Loss, f.Direction = true, cmp.Or(i.Loss, downtime(*i)), cmp.Or(f.Direction, network.Both)
	}
	if f.Direction == "" && s.Interfaces == nil && s.namespace == "" && f.Impairment.DNS.IsZero() {
		f.Direction = s.namedWay
	}
	if f.Direction == "" {
		f.Direction = network.In
		if s.partition || !f.Impairment.DNS.IsZero() {
			f.Direction = network.Both
		}
	}
	SpareBasics(&f)
	return f
}
