package changefile

import (
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/textfile"
)

func TestNbctlLinesAreSplitAsAShellWould(t *testing.T) {
	for text, want := range map[string]string{
		`ovn-nbctl acl-add pg to-lport 9 'ip4.src == $set && tcp' drop # why`:                                `acl-add|pg|to-lport|9|ip4.src == $set && tcp|drop`,
		`root@c1:~# sudo /usr/bin/ovn-nbctl -t 20 --db=tcp:192.0.2.1:6641 --wait hv --may-exist ls-add a\ b`: `--may-exist|ls-add|a b`,
		"$ ovn-nbctl set lb x \\\r\n  vips=\"{\\\"a\\\"=''}\" -- lr-del \"\"":                                `set|lb|x|vips={"a"=''}|--|lr-del|`,
		"# ovn-nbctl ls-del a":        "",
		"ovn-nbctl ls-add 'a":         "change:1: a quote is not closed",
		"ovn-nbctl ls-add a; reboot":  "change:1: no shell runs the line, so it holds one ovn-nbctl; put a match in quotes",
		"\novn-nbctl --db tcp:a:6641": "change:2: ovn-nbctl needs a command",
	} {
		_, commands, err := CutNbctl(textfile.FromString("change", text))
		got := ""
		if err != nil {
			got = err.Error()
		} else if len(commands) > 0 {
			got = strings.Join(commands[0].Commands, "|")
		}
		if got != want {
			t.Errorf("%s gives %s", text, got)
		}
	}
}

func FuzzQuotedWordsComeBack(f *testing.F) {
	f.Add("a 'b'", `$c\"`)
	f.Fuzz(func(t *testing.T, a, b string) {
		_, _, _ = CutNbctl(textfile.FromString("change", "ovn-nbctl "+a))
		quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
		if words, err := splitWords(quote(a) + " " + quote(b)); err != nil || !slices.Equal(words, []string{a, b}) {
			t.Errorf("%q, %v", words, err)
		}
	})
}
