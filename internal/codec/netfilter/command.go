package netfilter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
)

// IsCommand reports whether text begins with the name of a tool.
func IsCommand(text string) bool {
	word, _ := cutWord(text)
	return slices.Contains(firewall.Tools, firewall.Tool(strings.TrimSuffix(strings.ToLower(word), "-nft")))
}

// A refusal is what a tool would answer to a command that is well formed.
type refusal struct{ error }

// ParseCommand reads a command of iptables, ip6tables, nft or ipset. See [Resolve].
func ParseCommand(text string) (*firewall.Change, error) {
	_, err := Resolve(nil, text)
	if _, refused := errors.AsType[refusal](err); refused {
		err = nil
	}
	return &firewall.Change{Command: text}, err
}

// Resolve returns the edits that a command makes to a firewall. The error says why its tool would
// refuse it.
func Resolve(sections []firewall.Section, text string) ([]firewall.Edit, error) {
	word, rest := cutWord(text)
	e := editor{tool: firewall.Tool(strings.TrimSuffix(strings.ToLower(word), "-nft")), sections: slices.Clone(sections)}
	switch e.tool {
	case firewall.NFT:
		e.nft(strings.Trim(rest, "'"))
	case firewall.IPSet:
		e.ipset(rest)
	default:
		e.iptables(rest)
	}
	if e.err != nil {
		return nil, e.err
	}
	edits := firewall.Compare(sections, e.sections)
	for _, edit := range edits {
		if edit.Deletes {
			continue
		}
		if _, _, err := Lower(&firewall.Section{ID: edit.ID, Header: edit.Header, Lines: edit.Added}); err != nil {
			return nil, err
		}
	}
	return edits, e.checkReferences(edits)
}

// An editor runs a command on a copy of the sections.
type editor struct {
	tool     firewall.Tool
	sections []firewall.Section
	err      error
}

func (e *editor) failf(format string, args ...any) {
	e.err = cmp.Or(e.err, fmt.Errorf(format, args...))
}

func (e *editor) refusef(format string, args ...any) {
	e.err = cmp.Or(e.err, error(refusal{fmt.Errorf(format, args...)}))
}

func (e *editor) index(id firewall.ID) int {
	return slices.IndexFunc(e.sections, func(s firewall.Section) bool { return s.ID == id })
}

// find returns a section for a change. If there is none, it refuses the command and returns a spare.
func (e *editor) find(id firewall.ID) *firewall.Section {
	at := e.index(id)
	if at < 0 && id.Kind == firewall.KindSet {
		at = e.index(firewall.ID{Tool: id.Tool, Table: id.Table, Kind: firewall.KindMap, Name: id.Name})
	}
	if at < 0 {
		e.refusef("there is no %s %s", id.Kind, id)
		return &firewall.Section{ID: id}
	}
	e.sections[at].Lines = slices.Clone(e.sections[at].Lines)
	return &e.sections[at]
}

func (e *editor) create(s firewall.Section, mayExist bool) {
	if at := e.index(s.ID); at < 0 {
		e.sections = append(e.sections, s)
	} else if !mayExist {
		e.refusef("the %s %s exists already", s.Kind, s.ID)
	}
}

func (e *editor) remove(which func(firewall.Section) bool) {
	e.sections = slices.DeleteFunc(e.sections, which)
}

func (e *editor) flush(which func(firewall.Section) bool) {
	for i, s := range e.sections {
		if which(s) {
			e.sections[i].Lines = nil
		}
	}
}

// meaning returns what a rule does, in a form that ignores spelling and the order of its tests.
func (e *editor) meaning(chain firewall.ID, rule string) string {
	ops, err := lowerRule(chain, rule, nil)
	if err != nil {
		e.failf("%w", err)
	}
	parts := make([]string, len(ops))
	for i, op := range ops {
		for _, element := range op.Elements {
			parts[i] += fmt.Sprint(element.Ranges, element.Data, cmp.Or(element.Verdict, &firewall.Op{}))
		}
		op.Elements = nil
		parts[i] += fmt.Sprint(op)
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

func (e *editor) deleteRule(id firewall.ID, rule string) {
	wanted := e.meaning(id, rule)
	s := e.find(id)
	at := slices.Index(s.Lines, rule)
	if at < 0 {
		at = slices.IndexFunc(s.Lines, func(held string) bool { return e.meaning(id, held) == wanted })
	}
	if at < 0 {
		e.refusef("%s has no such rule", id)
		return
	}
	s.Lines = slices.Delete(s.Lines, at, at+1)
}

// splice puts a rule, if there is one, in place of some rules from a place on, which counts from 0.
func (e *editor) splice(id firewall.ID, at, count int, rule ...string) {
	for _, text := range rule {
		e.meaning(id, text)
	}
	s := e.find(id)
	if at < 0 {
		at = len(s.Lines)
	}
	if at+count > len(s.Lines) {
		e.refusef("%s has only %d rules", id, len(s.Lines))
		return
	}
	s.Lines = slices.Replace(s.Lines, at, at+count, rule...)
}

// checkReferences refuses a jump to a chain that is not there, and the deletion of one in use.
func (e *editor) checkReferences(edits []firewall.Edit) error {
	for _, edit := range edits {
		if edit.Kind != firewall.KindChain {
			continue
		}
		for _, s := range either(edit.Deletes, e.sections, []firewall.Section{{ID: edit.ID, Lines: edit.Added}}) {
			for _, line := range either(s.Tool == edit.Tool && s.Table == edit.Table && s.Kind == edit.Kind, s.Lines, nil) {
				ops, _ := lowerRule(s.ID, line, nil) // a rule that cannot be read names no chain
				for _, op := range ops {
					target := firewall.ID{Tool: s.Tool, Table: s.Table, Kind: s.Kind, Name: op.Name}
					if (op.Verb == firewall.Jump || op.Verb == firewall.Goto) && (!edit.Deletes || target == edit.ID) && e.index(target) < 0 {
						return refusal{fmt.Errorf("%s would jump to %s, which is not there", s.ID, op.Name)}
					}
				}
			}
		}
	}
	return nil
}

var iptablesVerbs = map[string]string{
	"--append": "-A", "--insert": "-I", "--delete": "-D", "--replace": "-R", "--policy": "-P", "--new-chain": "-N", "--delete-chain": "-X", "--flush": "-F",
}

func (e *editor) iptables(text string) {
	words, err := shellWords(text)
	id := firewall.ID{Tool: e.tool, Table: "filter", Kind: firewall.KindChain}
	if legacy := e.tool + "-legacy"; !e.holds(e.tool) && e.holds(legacy) {
		id.Tool = legacy
	}
	words = slices.DeleteFunc(words, func(word string) bool { return word == "-w" || word == "--wait" })
	if at := slices.IndexFunc(words, func(word string) bool { return word == "-t" || word == "--table" }); at >= 0 && at+1 < len(words) {
		id.Table = words[at+1]
		words = slices.Delete(words, at, at+2)
	}
	table, ok := iptablesTables[id.Table]
	if err != nil || !ok || len(words) == 0 {
		e.failf("%w", cmp.Or(err, errors.New("expected a table of iptables and a command, as in -t nat -A CHAIN RULE")))
		return
	}
	for _, name := range table.chains {
		e.create(firewall.Section{ID: firewall.ID{Tool: id.Tool, Table: id.Table, Kind: id.Kind, Name: name}, Header: "ACCEPT"}, true)
	}
	verb, words := cmp.Or(iptablesVerbs[words[0]], words[0]), words[1:]
	if len(words) > 0 {
		id.Name, words = words[0], words[1:]
	}
	e.iptablesVerb(verb, id, words)
}

func (e *editor) holds(tool firewall.Tool) bool {
	return slices.ContainsFunc(e.sections, func(s firewall.Section) bool { return s.Tool == tool })
}

func (e *editor) iptablesVerb(verb string, id firewall.ID, words []string) {
	number := 0
	if len(words) > 0 {
		if n, err := strconv.Atoi(words[0]); err == nil && n > 0 {
			number, words = n, words[1:]
		}
	}
	rule := strings.Join(words, " ")
	chosen := func(s firewall.Section) bool {
		return s.Tool == id.Tool && s.Table == id.Table && (s.Name == id.Name || id.Name == "")
	}
	if id.Name != "" && (verb == "-F" || verb == "-X") {
		e.find(id)
	}
	switch {
	case verb == "-F":
		e.flush(chosen)
	case verb == "-X":
		e.remove(func(s firewall.Section) bool {
			if chosen(s) && (s.Header == "" && len(s.Lines) > 0 || s.Header != "" && id.Name != "") {
				e.refusef("%s is built in or not empty", s.ID)
			}
			return chosen(s) && s.Header == ""
		})
	case id.Name == "":
		e.failf("%.60q needs a chain", verb)
	case verb == "-A" && number == 0:
		e.splice(id, -1, 0, rule)
	case verb == "-I":
		e.splice(id, max(number, 1)-1, 0, rule)
	case verb == "-R" && number > 0:
		e.splice(id, number-1, 1, rule)
	case verb == "-D" && number > 0:
		e.splice(id, number-1, 1)
	case verb == "-D":
		e.deleteRule(id, rule)
	case verb == "-N":
		e.create(firewall.Section{ID: id}, false)
	case verb == "-P" && slices.Contains(iptablesTables[id.Table].chains, id.Name) && rule != "":
		e.find(id).Header = strings.ToUpper(rule)
	default:
		e.failf("expected -A, -I, -D, -R NUMBER, -N, -X, -F, or -P with a built-in chain and its policy; found %.60q", verb)
	}
}

func (e *editor) ipset(text string) {
	words := strings.Fields(text)
	lenient := slices.Contains(words, "-exist") || slices.Contains(words, "-!")
	words = append(slices.DeleteFunc(words, func(word string) bool { return word == "-exist" || word == "-!" }), "", "")
	id, rest := firewall.ID{Tool: firewall.IPSet, Kind: firewall.KindSet, Name: words[1]}, join(words[2:]...)
	switch verb := words[0]; {
	case id.Name == "":
		e.failf("expected a command of ipset and a set")
	case verb == "create":
		e.create(firewall.Section{ID: id, Header: rest}, lenient)
	case (verb == "add" || verb == "del") && rest != "":
		e.changeElements(id, verb == "add", lenient, rest)
	case verb == "flush":
		e.find(id).Lines = nil
	case verb == "destroy":
		e.find(id)
		e.remove(func(s firewall.Section) bool { return s.ID == id })
	case verb == "swap":
		a, b := e.find(id), e.find(firewall.ID{Tool: id.Tool, Kind: id.Kind, Name: rest})
		a.Header, a.Lines, b.Header, b.Lines = b.Header, b.Lines, a.Header, a.Lines
	default:
		e.failf("expected create, add, del, flush, swap or destroy; found %.60q", verb)
	}
}

func (e *editor) changeElements(id firewall.ID, add, lenient bool, elements ...string) {
	s := e.find(id)
	key := func(element string) string {
		if id.Tool == firewall.IPSet {
			element, _ = cutWord(element)
		}
		element, _, _ = strings.Cut(element, " : ")
		return strings.TrimSuffix(strings.ReplaceAll(element, `"`, ""), "/32")
	}
	for _, element := range elements {
		switch at := slices.IndexFunc(s.Lines, func(held string) bool { return key(held) == key(element) }); {
		case add && at < 0:
			s.Lines = append(s.Lines, element)
		case !add && at >= 0:
			s.Lines = slices.Delete(s.Lines, at, at+1)
		case !lenient:
			e.refusef("%s %s %s", id, either(add, "already holds", "does not hold"), element)
		}
	}
}

func (e *editor) nft(text string) {
	verb, rest := cutWord(strings.ReplaceAll(text, `\;`, ";"))
	kind, rest := cutWord(rest)
	family := "ip"
	if word, more := cutWord(rest); nftFamilies[word] != 0 {
		family, rest = word, more
	}
	table, rest := cutWord(rest)
	id := firewall.ID{Tool: firewall.NFT, Table: family + " " + table, Kind: kind}
	if kind != firewall.KindTable {
		id.Name, rest = cutWord(rest)
	}
	rest = strings.Trim(rest, "'")
	within := func(s firewall.Section) bool {
		return s.Tool == id.Tool && s.Table == id.Table && (s.ID == id || kind == firewall.KindTable)
	}
	block := slices.Contains([]string{firewall.KindTable, firewall.KindChain, firewall.KindSet, firewall.KindMap}, kind)
	switch {
	case verb == "flush" && kind == "ruleset":
		e.remove(func(s firewall.Section) bool {
			return s.Tool == firewall.NFT || s.Tool == firewall.IPTables || s.Tool == firewall.IP6Tables
		})
	case table == "" || id.Name == "" && kind != firewall.KindTable:
		e.failf(`expected a command of nft, as in "add rule inet filter forward RULE"`)
	case kind == "rule":
		id.Kind = firewall.KindChain
		e.nftRule(verb, id, denoise(rest))
	case kind == "element" && (verb == "add" || verb == "delete"):
		id.Kind = firewall.KindSet
		e.changeElements(id, verb == "add", verb == "add", splitElements(rest)...)
	case block && (verb == "add" || verb == "create"):
		e.declare(id, cmp.Or(rest, "{ }"), verb == "add")
	case block && verb == "flush":
		e.find(id)
		e.flush(func(s firewall.Section) bool { return within(s) && (s.ID == id || s.Kind == firewall.KindChain) })
	case block && verb == "delete":
		e.find(id)
		e.remove(within)
	default:
		e.failf("MED does not follow %.60q", "nft "+verb+" "+kind)
	}
}

func (e *editor) nftRule(verb string, id firewall.ID, rule string) {
	word, rest := cutWord(rule)
	at := either(verb == "add", -1, 0)
	if word == "index" {
		word, rule = cutWord(rest)
		n, err := strconv.ParseUint(word, 10, 31)
		if at = int(n) + either(verb == "add", 1, 0); err != nil {
			e.failf("%.60q is not an index", word)
		}
	}
	switch {
	case word == "handle" || word == "position":
		e.failf(`MED keeps no handles: place a rule by "index", and delete it by its text`)
	case verb == "add" || verb == "insert":
		e.splice(id, at, 0, rule)
	case verb == "delete":
		e.deleteRule(id, rule)
	default:
		e.failf("expected add, insert or delete before rule; found %.60q", verb)
	}
}

// declare adds a block, or adds to one that is there.
func (e *editor) declare(id firewall.ID, body string, mayExist bool) {
	if id.Kind != firewall.KindTable {
		body = "{ " + id.Kind + " " + id.Name + " " + body + " }"
	}
	r := &reader{}
	(&nftReader{reader: r}).read([]textfile.Line{{Text: "table " + id.Table + " " + body}})
	if bad, ok := errors.AsType[*textfile.Error](r.err); ok {
		e.failf("%w", bad.Err)
	}
	for _, s := range r.sections {
		s.Tool = firewall.NFT
		if s.Kind == firewall.KindTable && id.Kind != s.Kind {
			e.find(s.ID)
			continue
		}
		e.create(firewall.Section{ID: s.ID}, mayExist)
		held := e.find(s.ID)
		if hook := declaration(held.Header, "type"); hook != nil && declaration(s.Header, "type") == nil && s.Header != "" {
			s.Header = "type " + strings.Join(hook, " ") + "; " + s.Header
		}
		held.Header, held.Lines = cmp.Or(s.Header, held.Header), append(held.Lines, s.Lines...)
	}
}
