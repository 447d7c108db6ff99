package picture

import "strings"

// A Key explains one kind of mark. Its sample fits a box of 28 by 14.
type Key struct {
	Sample  Markup `json:"sample"`
	Meaning string `json:"meaning"`
}

func lineSample(class string) Markup { return Markup(`<path class="` + class + `" d="M2 7h24"/>`) }

func boxSample(class, radius string) Markup {
	return Markup(`<rect class="` + class + `" x="2" y="1" width="24" height="12" rx="` + radius + `"/>`)
}

// markKeys has the key of each mark, by the classes that it is drawn with.
var markKeys = []struct {
	class string
	Key
}{
	{"link tunnel", Key{lineSample("link tunnel"), "tunnel"}},
	{"machine", Key{`<g class="machine">` + boxSample("", "3") + "</g>", "machine"}},
	{"port", Key{lineSample("link") + `<text class="port" x="14" y="7">3</text>`, "port"}},
	{"path way", Key{lineSample("path way"), "way of one packet"}},
	{"path reply", Key{lineSample("path reply"), "its reply"}},
	{"path bad", Key{lineSample("path bad"), "loop"}},
	{"dead", Key{lineSample("dead"), "port down"}},
	{"impaired", Key{lineSample("impaired"), "fault"}},
	{"impaired lossy", Key{lineSample("impaired lossy"), "silent loss"}},
	{"hurt", Key{boxSample("hurt", "6"), "host that lost a connection"}},
	{"ring bad", Key{boxSample("ring bad", "3"), "where it goes wrong"}},
	{"ring unsure dashed", Key{boxSample("ring unsure dashed", "3"), "rules not known"}},
	{"absent", Key{boxSample("node", "3") + boxSample("absent", "3"), "not there at this time"}},
}

// Legend explains the map's shapes, and the marks that some layers of it use.
func (m *Map) Legend(layers ...Markup) (keys []Key) {
	has := map[string]bool{}
	for _, n := range m.nodes {
		has[n.kind], has["host"] = true, has["host"] || len(n.hosts) > 0
	}
	for _, shape := range []Key{{boxSample("node", "3"), "switch"}, {boxSample("node", "6"), "router"}, {boxSample("host", "6"), "host"}} {
		if has[shape.Meaning] {
			keys = append(keys, shape)
		}
	}
	for _, mark := range markKeys {
		for _, layer := range layers {
			if strings.Contains(string(layer), `class="`+mark.class+`"`) { // foreign text has its quotes escaped
				keys = append(keys, mark.Key)
				break
			}
		}
	}
	return keys
}
