package faultspec

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/med/med/internal/codec/textfile"
)

//go:embed scenarios/*.yaml
var shipped embed.FS

// A Scenario is a file's settings, and those of its steps.
type Scenario struct {
	Name, Description string

	file   string
	values Values
	faults []Values
	steps  []textfile.Located[writtenStep]
}

// A writtenStep has settings of its own, and may list several faults that each add theirs.
type writtenStep struct {
	values Values
	faults []Values
}

// each returns the step's faults: its own list, or else the scenario's, or else the one that it is.
func (s writtenStep) each(shared []Values) []Values {
	for _, list := range [][]Values{s.faults, shared} {
		if list != nil {
			return list
		}
	}
	return []Values{nil}
}

// Shipped returns the names of the scenarios that come with MED.
func Shipped() (names []string) {
	files, _ := shipped.ReadDir("scenarios") // the folder is compiled in
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".yaml"))
	}
	return names
}

// Load reads a shipped scenario by its name, or else a file.
func Load(name string) (*Scenario, error) {
	if text, err := shipped.ReadFile(path.Join("scenarios", name+".yaml")); err == nil && slices.Contains(Shipped(), name) {
		return parse(textfile.FromString(name, string(text)))
	}
	file, err := textfile.Read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q is neither a file nor one of the scenarios %s", name, strings.Join(Shipped(), ", "))
	} else if err != nil {
		return nil, err
	}
	return parse(file)
}

// Given returns what the scenario as a whole gives for a setting.
func (s *Scenario) Given(name string) (texts []string) {
	for _, text := range settingNamed(name).split(s.values[name].Texts) {
		texts = append(texts, strings.TrimSpace(text))
	}
	return texts
}

func settingNamed(name string) *Setting {
	if i := slices.IndexFunc(Settings, func(s Setting) bool { return s.Name == name }); i >= 0 {
		return &Settings[i]
	}
	return nil
}

func parse(file textfile.File) (*Scenario, error) {
	s := &Scenario{Name: file.Name, file: file.Name, values: Values{}}
	if err := file.DecodeYAML(s); err != nil {
		return nil, err
	}
	if len(s.values)+len(s.steps)+len(s.faults) == 0 {
		return nil, file.Errorf(0, "the scenario has no settings and no steps")
	}
	return s, nil
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (s *Scenario) UnmarshalYAML(node *yaml.Node) error {
	return eachKey(node, []string{"name", "description", "steps", "faults"}, func(key string, value *yaml.Node) (err error) {
		switch key {
		case "name":
			return textfile.DecodeNode(value, &s.Name)
		case "description":
			return textfile.DecodeNode(value, &s.Description)
		case "steps":
			return s.readSteps(value)
		case "faults":
			s.faults, err = s.readFaults(value)
			return err
		}
		return s.readValue(s.values, key, value)
	})
}

func (s *Scenario) readSteps(list *yaml.Node) error {
	if list.Kind != yaml.SequenceNode {
		return mistake(list, "steps must be a list")
	}
	for _, step := range list.Content {
		written := writtenStep{values: Values{}}
		err := eachKey(step, []string{"faults"}, func(key string, value *yaml.Node) (err error) {
			if key == "faults" {
				written.faults, err = s.readFaults(value)
				return err
			}
			return s.readPart(written.values, key, value)
		})
		if err != nil {
			return err
		}
		s.steps = append(s.steps, textfile.Located[writtenStep]{Value: written, Line: step.Line})
	}
	return nil
}

func (s *Scenario) readFaults(list *yaml.Node) (faults []Values, err error) {
	if list = resolve(list); list.Kind != yaml.SequenceNode || len(list.Content) == 0 || len(list.Content) > maxAtOnce {
		return nil, mistake(list, "faults must be a list of 1 to %d", maxAtOnce)
	}
	for _, fault := range list.Content {
		values := Values{}
		err := eachKey(fault, nil, func(key string, value *yaml.Node) error {
			if key == "for" || key == "stages" {
				return mistake(value, "%s holds for a whole step, not for one of its faults", key)
			}
			return s.readPart(values, key, value)
		})
		if faults = append(faults, values); err != nil {
			return nil, err
		}
	}
	return faults, nil
}

// readPart reads a setting of a step, or of one of its faults.
func (s *Scenario) readPart(into Values, key string, node *yaml.Node) error {
	if settingNamed(key).Whole {
		return mistake(node, "%s holds for the whole scenario, not for a step", key)
	}
	return s.readValue(into, key, node)
}

func (s *Scenario) readValue(into Values, key string, node *yaml.Node) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	if len(items) == 0 { // an empty aim would widen the fault to everything
		return mistake(node, "%s has no value", key)
	}
	value := Value{File: s.file, Line: node.Line}
	for _, item := range items {
		if item = resolve(item); item.Kind != yaml.ScalarNode {
			return mistake(item, "%s takes a value or a list of values", key)
		}
		value.Texts = append(value.Texts, item.Value)
	}
	into[key] = value
	return nil
}

// eachKey visits a mapping whose keys are settings, or others, in any letter case and with "-" or "_".
func eachKey(node *yaml.Node, others []string, visit func(key string, value *yaml.Node) error) error {
	if node = resolve(node); node.Kind != yaml.MappingNode {
		return mistake(node, "expected settings, such as \"loss: 5%%\"")
	}
	known := others
	for _, setting := range Settings {
		known = append(known, setting.Name)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := strings.ReplaceAll(strings.ToLower(pair[0].Value), "_", "-")
		switch {
		case !slices.Contains(known, key):
			return mistake(pair[0], "unknown key %q%s", pair[0].Value, textfile.Suggest(key, known))
		case seen[key]:
			return mistake(pair[0], "%s is given twice", key)
		}
		seen[key] = true
		if err := visit(key, resolve(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func mistake(node *yaml.Node, format string, args ...any) error {
	return &textfile.Error{Line: node.Line, Err: fmt.Errorf(format, args...)}
}
