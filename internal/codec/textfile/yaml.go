package textfile

import (
	"cmp"
	"encoding"
	"errors"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// maxYAML is far below MaxSize, as a document's tree takes up to a hundred times its text.
const maxYAML = 16 << 20

// notYAML matches a line that is a comment as people write them in JSON, or the fence of a block that
// was copied from a page.
var notYAML = regexp.MustCompile("(?m)^[ \t]*(//.*|/\\*.*\\*/[ \t]*|```.*)$")

// Located is a value of a YAML file with its line, for errors that are found after decoding.
type Located[T any] struct {
	Value T
	Line  int // 0 if the file does not give the value
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (l *Located[T]) UnmarshalYAML(node *yaml.Node) error {
	l.Line = node.Line
	return DecodeNode(node, &l.Value)
}

// A Map is a map that may have many keys. The YAML library compares each key with every other.
type Map[T any] map[string]T

// UnmarshalYAML implements yaml.Unmarshaler.
func (m *Map[T]) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode || slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.ShortTag() == "!!merge" }) {
		return DecodeNode(node, (*map[string]T)(m))
	}
	*m = make(Map[T], len(node.Content)/2)
	lines := make(map[string]int, len(node.Content)/2)
	for pair := range slices.Chunk(node.Content, 2) {
		var key string
		var value T
		if err := cmp.Or(DecodeNode(pair[0], &key), DecodeNode(pair[1], &value)); err != nil {
			return err
		}
		if line, repeated := lines[key]; repeated {
			return File{}.Errorf(pair[0].Line, "mapping key %q already defined at line %d", key, line)
		}
		(*m)[key], lines[key] = value, pair[0].Line
	}
	return nil
}

// DecodeYAML decodes f, which is YAML or JSON, into what the pointer into points to. The keys of a
// struct may be in any letter case, with "-" or "_". An unknown or repeated key is an *Error with
// its line. An empty file leaves the value as it is.
func (f File) DecodeYAML(into any) error {
	text := f.Text()
	if len(text) > maxYAML {
		return f.Errorf(0, "more than %d MiB of YAML or JSON, which is the limit", maxYAML>>20)
	}
	text = strings.ReplaceAll(text, "\u00a0", " ")
	if strings.Contains(text, "//") || strings.Contains(text, "/*") || strings.Contains(text, "```") {
		text = notYAML.ReplaceAllString(text, "")
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for seen := false; ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return f.locate(err)
		case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
			continue
		case seen:
			return f.Errorf(document.Line, "a second YAML document starts here; join the two")
		}
		seen = true
		if err := DecodeNode(document.Content[0], into); err != nil {
			return f.locate(err)
		}
	}
}

// DecodeNode is the strict decoding of DecodeYAML, for a type's own UnmarshalYAML method. Such a
// method reports a mistake as an *Error with only its Line and Err set.
func DecodeNode(node *yaml.Node, into any) error {
	if text, ok := into.(*string); ok && node.Kind == yaml.ScalarNode && node.ShortTag() == "!!str" {
		*text = node.Value
		return nil
	}
	if err := (shapes{}).check(node, reflect.TypeOf(into)); err != nil {
		return err
	}
	return node.Decode(into)
}

var yamlMessage = regexp.MustCompile(`line (\d+): (.*)`)

// locate turns the YAML library's errors into an *Error.
func (f File) locate(err error) error {
	if own, ok := errors.AsType[*Error](err); ok {
		return &Error{f.Name, own.Line, own.Err}
	}
	found := yamlMessage.FindStringSubmatch(err.Error())
	if found == nil {
		return f.Errorf(0, "%s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	line, _ := strconv.Atoi(found[1])
	if line >= 1 && line <= len(f.Lines) && strings.HasPrefix(strings.TrimLeft(f.Lines[line-1].Text, " "), "\t") {
		return f.Errorf(line, "YAML is indented with spaces, not tabs")
	}
	return f.Errorf(line, "%s", found[2])
}

// shapes holds the nodes that were checked, so that aliases cannot multiply the work.
type shapes map[shape]bool

type shape struct {
	node *yaml.Node
	as   reflect.Type
}

var kindNames = map[yaml.Kind]string{yaml.MappingNode: "keys with values", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}

// check compares a node with the type that it will be decoded into, and respells its keys.
func (seen shapes) check(node *yaml.Node, t reflect.Type) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if node.Alias != nil {
		node = node.Alias
	}
	if seen[shape{node, t}] || node.ShortTag() == "!!null" || decodesItself(t) {
		return nil
	}
	seen[shape{node, t}] = true
	if want := kindOf(t); node.Kind != want {
		return File{}.Errorf(node.Line, "expected %s here, found %s", kindNames[want], kindNames[node.Kind])
	}
	if t.Kind() == reflect.Struct {
		return seen.checkKeys(node, t)
	}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && (i%2 == 0 || node.Content[i-1].ShortTag() == "!!merge") {
			continue
		}
		if err := seen.check(child, t.Elem()); err != nil {
			return err
		}
	}
	return nil
}

// perType remembers what a function says of each type, since reflection is slow.
func perType[T any](f func(reflect.Type) T) func(reflect.Type) T {
	var known sync.Map
	return func(t reflect.Type) T {
		answer, ok := known.Load(t)
		if !ok {
			answer, _ = known.LoadOrStore(t, f(t))
		}
		return answer.(T)
	}
}

var structKeys = perType(keysOf)

var decodesItself = perType(func(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return t.Kind() == reflect.Interface || t == reflect.TypeFor[yaml.Node]() ||
		pointer.Implements(reflect.TypeFor[yaml.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
})

func kindOf(t reflect.Type) yaml.Kind {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return yaml.MappingNode
	case reflect.Slice, reflect.Array:
		return yaml.SequenceNode
	default:
		return yaml.ScalarNode
	}
}

func (seen shapes) checkKeys(node *yaml.Node, t reflect.Type) error {
	fields := structKeys(t)
	for pair := range slices.Chunk(node.Content, 2) {
		key, valueType := pair[0], t
		if exact := fields[key.Value]; exact != nil {
			valueType = exact
		} else if key.ShortTag() != "!!merge" {
			names := slices.Sorted(maps.Keys(fields))
			i := slices.IndexFunc(names, func(name string) bool { return foldKey(name) == foldKey(key.Value) })
			if i < 0 {
				return File{}.Errorf(key.Line, "unknown key %q (the keys here are %s)%s", key.Value, strings.Join(names, ", "), Suggest(key.Value, names))
			}
			key.Value, valueType = names[i], fields[names[i]]
		}
		if err := seen.check(pair[1], valueType); err != nil {
			return err
		}
	}
	return nil
}

func foldKey(key string) string { return strings.ReplaceAll(strings.ToLower(key), "-", "_") }

// keysOf returns the type of each key of a struct, by the YAML library's rules.
func keysOf(t reflect.Type) map[string]reflect.Type {
	keys := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case strings.Contains(options, "inline") && field.Type.Kind() == reflect.Struct:
			maps.Copy(keys, keysOf(field.Type))
		case name == "-" || !field.IsExported():
		case name == "":
			keys[strings.ToLower(field.Name)] = field.Type
		default:
			keys[name] = field.Type
		}
	}
	return keys
}
