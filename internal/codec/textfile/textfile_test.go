package textfile

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestSavedFormsGiveTheSameLines(t *testing.T) {
	const text = "é 1\n\nb\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{text, "é 1\r\n\r\nb", "é 1\r\rb\r", "\ufeff" + text, utf16, zipped(text), zipped(utf16)} {
		file, err := Decode("f", strings.NewReader(saved))
		if want := []Line{{1, "é 1"}, {2, ""}, {3, "b"}}; err != nil || !slices.Equal(file.Lines, want) {
			t.Errorf("%q gives %+v, %v", saved, file.Lines, err)
		}
	}
}

func TestUnreadableFilesAreRefused(t *testing.T) {
	for saved, want := range map[string]string{"a\x00b\x00": "f: not a text file", zipped("some text")[:15]: "f: the file is cut short"} {
		if _, err := Decode("f", strings.NewReader(saved)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", saved, err, want)
		}
	}
	if _, err := decode(strings.NewReader(zipped(strings.Repeat("a", 1<<20+1))), 0, 1<<20); err == nil || !strings.Contains(err.Error(), "more than 1 MiB") {
		t.Errorf("a file past the limit gives %v", err)
	}
}

func TestUnpaste(t *testing.T) {
	for pasted, want := range map[string]string{
		"> > a\n>\n> \tb  \n":                             "a\n\tb\n",
		"```sh\n$ ip route\na\u00a0b\u200b “c”\n```\n":    "a b \"c\"\n",
		"[root@n1 ~]# ip r\nme@n1:~/x$ ip r\nsh-5.1# \na": "a\n",
		"(env) me@n1 ~ % ip r\nmininet> sh ip r\n# c\na":  "a\n",
		"     1\t$ ip r\n     2\ta\n     3\t\tb\n     4":  "a\n\tb\n",
		"3:a\n17:b\n":                 "a\nb\n",
		"1 | a\n2 | b\n":              "a\nb\n",
		"1:10.0.0.0/8 dev a\n":        "10.0.0.0/8 dev a\n",
		"move:a-\n>b\n":               "",
		"actions=drop # 5% of them\n": "",
		"0:\tfrom all lookup local\n32766:\tfrom all lookup main\n": "",
		"1: lo: <LOOPBACK>\n2: eth0: <UP>\n":                        "",
		"1: lo    inet 127.0.0.1/8\n":                               "",
		"2001:db8::/32 dev a\n":                                     "",
		"2001::/32 dev a\n2002::/16 dev b\n":                        "",
		"192.0.2.0/24 dev a\n":                                      "",
	} {
		if want == "" {
			want = pasted
		}
		if got := FromString("f", pasted).Unpaste().Text(); got != want {
			t.Errorf("%q gives %q, want %q", pasted, got, want)
		}
	}
	if got := FromString("f", "$ x\n\n> a\n").Unpaste().Lines; !slices.Equal(got, []Line{{3, "a"}}) {
		t.Errorf("line numbers are lost: %+v", got)
	}
}

func TestSuggest(t *testing.T) {
	known := []string{"reach", "isolate", "waypoint", "h1", "h2"}
	for word, want := range map[string]string{"raech": "reach", "ISOLATED": "isolate", "h3": "h1", "x": "", "firewall": ""} {
		if want != "" {
			want = fmt.Sprintf("; did you mean %q?", want)
		}
		if got := Suggest(word, known); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", word, got, want)
		}
	}
}

type site struct {
	Links [][]string
	Hosts map[string]Located[struct {
		At      string
		MaxRate int `yaml:"max_rate"`
	}]
}

func TestYAMLKeysInAnyCase(t *testing.T) {
	for _, text := range []string{
		"---\nLINKS: [[a, b]]\nHosts:\n  H1: {At: x, Max-Rate: 3}\n---\n",
		"{\n\t\"links\": [[\"a\", \"b\"]],\n\t\"hosts\": {\n\t\t\"H1\": {\"at\": \"x\", \"max_rate\": 3}}}\n",
		"links: [[a, b]]\nhosts:\n  H0: &base {AT: x}\n  H1: {<<: *base, max_rate: 3}\n",
	} {
		var s site
		err := FromString("f", text).DecodeYAML(&s)
		if h := s.Hosts["H1"]; err != nil || len(s.Links) != 1 || h.Line != 4 || h.Value.At != "x" || h.Value.MaxRate != 3 {
			t.Errorf("%q gives %+v, %v", text, s, err)
		}
	}
}

func TestYAMLMistakesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"links: []\nhost: {}\n":            `f:2: unknown key "host" (the keys here are hosts, links); did you mean "hosts"?`,
		"hosts:\n  h1:\n    ta: x\n":       `f:3: unknown key "ta"`,
		"links: []\nLinks: []\n":           "f:2: mapping key \"links\" already defined",
		"links:\n  - a\n":                  "f:2: expected a list here, found a single value",
		"hosts:\n  h1: {max_rate: fast}\n": "f:2: ",
		"hosts:\n\th1: {}\n":               "f:2: YAML is indented with spaces, not tabs",
		"links: []\n---\nhosts: {}\n":      "f:2: a second YAML document",
	} {
		if err := FromString("f", text).DecodeYAML(new(site)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}

func FuzzUnpasteAndYAML(f *testing.F) {
	f.Add("> 1: links: &a [[a, b]]\nhosts: {h: {<<: *a}}")
	f.Fuzz(func(t *testing.T, text string) {
		file := FromString("f", text)
		if len(file.Unpaste().Lines) > len(file.Lines) {
			t.Error("lines were added")
		}
		_ = file.DecodeYAML(new(site))
	})
}
