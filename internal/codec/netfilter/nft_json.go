package netfilter

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/firewall"
)

// This file writes the objects of nft -j as nft prints them without, so that one parser reads both.

type object = map[string]any

func (r *reader) readJSON(lines []textfile.Line) {
	text := []byte(textfile.File{Lines: lines}.Text())
	var listing struct{ Nftables []map[string]object }
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&listing); err != nil || listing.Nftables == nil {
		line := lines[len(lines)-1]
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line = lines[min(len(lines)-1, bytes.Count(text[:syntax.Offset], []byte("\n")))]
		}
		r.failf(line, "not the JSON of nft -j list ruleset: %v", cmp.Or(err, errors.New(`it has no "nftables"`)))
		return
	}
	chains := map[firewall.ID]int{}
	for _, item := range listing.Nftables {
		for kind, o := range item {
			id := firewall.ID{Table: spell(o["family"]) + " " + spell(o["table"]), Kind: kind, Name: spell(o["name"])}
			switch kind {
			case firewall.KindTable:
				id.Table, id.Name = spell(o["family"])+" "+id.Name, ""
				r.addSection(lines[0], firewall.Section{ID: id, Header: declare("flags", commas(o["flags"], ","))})
			case firewall.KindChain:
				chains[id] = r.addSection(lines[0], firewall.Section{ID: id, Header: chainHeader(o)})
			case firewall.KindSet, firewall.KindMap:
				at := r.addSection(lines[0], firewall.Section{ID: id, Header: setHeader(o)})
				for _, element := range asList(o["elem"]) {
					r.addLine(at, lines[0], spellElement(element, false))
				}
			case "rule":
				id.Kind, id.Name = firewall.KindChain, spell(o["chain"])
				if at, ok := chains[id]; ok {
					r.addLine(at, lines[0], spellRule(o))
				} else {
					r.failf(lines[0], "a rule is in the chain %.60q, which is not listed", id.Name)
				}
			}
		}
	}
}

func asList(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

func commas(value any, separator string) string {
	var words []string
	for _, item := range asList(value) {
		words = append(words, spell(item))
	}
	return strings.Join(words, separator)
}

func join(words ...string) string {
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

// after writes a keyword before a value, unless that is empty.
func after(keyword, value string) string { return either(value == "", "", keyword+" "+value) }

func declare(keyword, value string) string { return either(value == "", "", keyword+" "+value+";") }

func quoted(value any) string {
	if text, ok := value.(string); ok && !strings.HasPrefix(text, "@") {
		return `"` + strings.ReplaceAll(text, `"`, "'") + `"`
	}
	return spell(value)
}

func chainHeader(o object) string {
	if o["hook"] == nil {
		return ""
	}
	devices := either(o["dev"] == nil, "", "devices = { "+commas(o["dev"], ", ")+" }")
	return join(declare("type", join(spell(o["type"]), "hook", spell(o["hook"]), devices, "priority", spell(o["prio"]))), declare("policy", spell(o["policy"])))
}

func setHeader(o object) string {
	if of, ok := o["type"].(object); ok {
		return join(declare("typeof", join(spell(of["typeof"]), after(":", spellData(o["map"])))), declare("flags", commas(o["flags"], ",")))
	}
	return join(declare("type", join(commas(o["type"], " . "), after(":", spellData(o["map"])))), declare("flags", commas(o["flags"], ",")))
}

func spellData(value any) string {
	if of, ok := value.(object); ok {
		return spell(of["typeof"])
	}
	return commas(value, " . ")
}

func spellElement(value any, names bool) string {
	key := either(names, quoted, spell)
	if pair, ok := value.([]any); ok && len(pair) == 2 {
		return key(pair[0]) + " : " + spell(pair[1])
	}
	return key(value)
}

func spellRule(o object) string {
	text := commas(o["expr"], " ")
	if o["comment"] != nil {
		text = join(text, "comment", quoted(o["comment"]))
	}
	return text
}

// spell writes a value, an expression or a statement.
func spell(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case bool:
		return either(value, "exists", "missing")
	case []any:
		return commas(value, ",")
	case object:
		for _, kind := range slices.Sorted(maps.Keys(value)) {
			o, _ := value[kind].(object)
			return cmp.Or(spellExpression(kind, value[kind], o), spellStatement(kind, o))
		}
		return ""
	}
	return fmt.Sprint(value)
}

// spellSet writes the right side of a lookup.
func spellSet(value any, names bool) string {
	o, _ := value.(object)
	if o["set"] == nil {
		return spellElement(value, names)
	}
	var elements []string
	for _, element := range asList(o["set"]) {
		elements = append(elements, spellElement(element, names))
	}
	return "{ " + strings.Join(elements, ", ") + " }"
}

func isInterface(key string) bool {
	return slices.Contains([]string{"iif", "oif", "iifname", "oifname"}, key)
}

func spellExpression(kind string, value any, o object) string {
	switch kind {
	case "payload":
		if o["protocol"] == nil {
			return "@" + spell(o["base"]) + "," + spell(o["offset"]) + "," + spell(o["len"])
		}
		return join(spell(o["protocol"]), spell(o["field"]))
	case "meta":
		return either(isInterface(spell(o["key"])), "", "meta ") + spell(o["key"])
	case "ct":
		return join("ct", spell(o["dir"]), spell(o["family"]), spell(o["key"]))
	case "rt":
		return join("rt", spell(o["family"]), spell(o["key"]))
	case "tcp option":
		return join(kind, spell(o["name"]), spell(o["field"]))
	case "fib":
		return join("fib", commas(o["flags"], " . "), spell(o["result"]))
	case "numgen", "jhash", "symhash":
		offset := spell(o["offset"])
		return join(kind, spell(o["mode"]), spell(o["expr"]), "mod", spell(o["mod"]), after("seed", spell(o["seed"])), either(offset == "0", "", after("offset", offset)))
	case "prefix":
		return spell(o["addr"]) + "/" + spell(o["len"])
	case "range":
		return commas(value, "-")
	case "concat":
		return commas(value, " . ")
	case "elem":
		return spell(o["val"])
	case "map", "vmap":
		key := spell(o["key"])
		return join(key, kind, spellSet(o["data"], isInterface(key)))
	case "&":
		if operands := asList(value); len(operands) == 2 {
			mask := strings.ReplaceAll(spell(operands[1]), ",", " | ")
			return spell(operands[0]) + " & " + either(strings.Contains(mask, "|"), "("+mask+")", mask)
		}
	case "|", "^", "<<", ">>":
		return commas(value, " "+kind+" ")
	}
	return ""
}

func spellStatement(kind string, o object) string {
	switch kind {
	case "match":
		left, operator, right := spell(o["left"]), spell(o["op"]), o["right"]
		if operator == "in" || operator == "==" && !strings.Contains(left, " & ") && !selectors[left].flags {
			operator = ""
		}
		if list, ok := right.([]any); ok {
			return join(left, operator, commas(list, either(operator == "" || operator == "!", ",", " | ")))
		}
		return join(left, operator, spellSet(right, isInterface(left)))
	case "mangle":
		return join(spell(o["key"]), "set", spell(o["value"]))
	case "jump", "goto":
		return kind + " " + spell(o["target"])
	case "log":
		return join("log", after("prefix", quoted(o["prefix"])))
	case "reject":
		return join("reject", after("with", join(spell(o["type"]), spell(o["expr"]))))
	case "dnat", "snat", "masquerade", "redirect":
		to, port := spell(o["addr"]), spell(o["port"])
		if port != "" {
			to = either(strings.Count(to, ":") > 1 && !strings.Contains(to, " "), "["+to+"]", to) + ":" + port
		}
		prefix := either(strings.Contains(commas(o["type_flags"], ","), "prefix"), "prefix", "")
		return join(kind, spell(o["family"]), prefix, after("to", to), strings.ReplaceAll(commas(o["flags"], ","), "netmap", ""))
	case "limit":
		unit := either(o["rate_unit"] == nil || o["rate_unit"] == "packets", "", " "+spell(o["rate_unit"]))
		return join("limit rate", either(o["inv"] == true, "over", ""), spell(o["rate"])+unit+"/"+spell(o["per"]))
	case "quota", "ct count":
		return join(kind, either(o["inv"] == true, "over", ""), cmp.Or(spell(o["val"]), "0"), spell(o["val_unit"]))
	case "set":
		return join(spell(o["op"]), spell(o["set"]), "{", spell(o["elem"]), commas(o["stmt"], " "), "}")
	case "meter":
		return join("meter", spell(o["name"]), "{", spell(o["key"]), spell(o["stmt"]), "}")
	case "flow":
		return join("flow", spell(o["op"]), spell(o["flowtable"]))
	case "xt":
		return join("xt", spell(o["type"]), quoted(o["name"]))
	}
	return kind
}
