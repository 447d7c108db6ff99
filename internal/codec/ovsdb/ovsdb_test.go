package ovsdb

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const schema = `{"name":"db","tables":{"T":{"columns":{
	"name":{"type":"string"},"n":{"type":"integer"},"on":{"type":{"key":"boolean","min":0}},
	"set":{"type":{"key":"string","min":0,"max":"unlimited"}},
	"map":{"type":{"key":"string","value":"string","min":0,"max":"unlimited"}},
	"ssl":{"type":{"key":{"type":"uuid","refTable":"SSL"},"min":0}}}},
	"SSL":{"columns":{"key":{"type":"string"}}}}}`

func file(magic string, records ...string) []byte {
	var b bytes.Buffer
	for _, record := range records {
		record = strings.NewReplacer("\n", "", "\t", "").Replace(record) + "\n"
		fmt.Fprintf(&b, "OVSDB %s %d %x\n%s", magic, len(record), sha1.Sum([]byte(record)), record)
	}
	return b.Bytes()
}

func read(data []byte) (*Log, error) {
	return ReadLog(bytes.NewReader(data), func(string) []string { return []string{"T"} })
}

var standalone = []string{
	schema,
	`{"_date":1700000000000,"T":{"a":{"name":"x","n":9007199254740993,"set":["set",["p","q"]],"map":["map",[["k","1"],["l","2"]]],"ssl":["uuid","s"],"later":1}},"SSL":{"s":{"key":"k"}}}`,
	`{"_date":1700000001000,"_is_diff":true,"_comment":"c","T":{"a":{"n":0,"on":false,"set":["set",["q","r"]],"map":["map",[["k","3"],["l","2"],["m","4"]]]}}}`,
	`{"_date":1700000002000,"T":{"a":{"set":"r"}}}`,
	`{"_date":1700000003000,"T":{"a":null}}`,
}

func TestLogGivesWhatEachRowGainedAndLost(t *testing.T) {
	log, err := read(file("JSON", standalone...))
	if err != nil || log.Damage != nil || log.Compacted {
		t.Fatalf("%+v, %v", log, err)
	}
	commit := func(second int64, comment string, c Change) Commit {
		c.Table, c.UUID = "T", "a"
		return Commit{Transaction{Database: "db", Whole: second == 0, Comment: comment, Changes: []Change{c}}, time.Unix(1700000000+second, 0)}
	}
	want := []Commit{
		commit(0, "", Change{Op: Insert, Add: Row{"name": {"x"}, "n": {"9007199254740993"}, "set": {"p", "q"}, "map": {"k=1", "l=2"}}}),
		commit(1, "c", Change{Op: Modify, Add: Row{"on": {"false"}, "set": {"r"}, "map": {"k=3", "m=4"}}, Remove: Row{"n": {"9007199254740993"}, "set": {"q"}, "map": {"k=1", "l=2"}}}),
		commit(2, "", Change{Op: Modify, Remove: Row{"set": {"p"}}}),
		commit(3, "", Change{Op: Delete}),
	}
	if diff := cmp.Diff(want, log.Commits); diff != "" {
		t.Error(diff)
	}
}

func TestFileCutAnywhereGivesItsWholeRecords(t *testing.T) {
	data := file("JSON", standalone...)
	for size := range data {
		whole := 0
		for len(file("JSON", standalone[:whole+1]...)) <= size {
			whole++
		}
		log, err := read(data[:size])
		if whole == 0 {
			if err == nil {
				t.Fatalf("%d bytes hold no schema, but gave no error", size)
			}
			continue
		}
		clean := len(file("JSON", standalone[:whole]...)) == size
		if err != nil || len(log.Commits) != whole-1 || clean != (log.Damage == nil) {
			t.Fatalf("%d bytes: %+v, %v", size, log, err)
		}
	}
}

func TestDamageIsNamedWithItsLine(t *testing.T) {
	sound := string(file("JSON", standalone...))
	for want, data := range map[string]string{
		"line 6: the record does not have the SHA-1": strings.Replace(sound, `"c"`, `"d"`, 1),
		"line 1: the line ends were changed to CRLF": strings.ReplaceAll(sound, "\n", "\r\n"),
		"line 12: a record of 99999999999 bytes":     sound + "OVSDB JSON 99999999999 " + strings.Repeat("0", 40) + "\n",
		"line 4: column set of row a of T holds":     string(file("JSON", schema, `{"T":{"a":{"set":{}}}}`)),
		"had not joined its cluster":                 string(file("CLUSTER", `{"name":"db"}`)),
	} {
		log, err := read([]byte(data))
		if err == nil {
			err = log.Damage
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

var clustered = []string{
	`{"prev_index":7,"prev_data":[` + schema + `,{"_date":1700000000000,"T":{"a":{"name":"snapshot"}}}]}`,
	`{"term":2,"vote":"s"}`,
	`{"term":2,"index":8,"data":[null,{"T":{"a":{"name":"kept"}}}]}`,
	`{"commit_index":8}`,
	`{"term":2,"index":9,"data":[null,{"T":{"a":{"name":"overruled"}}}]}`,
	`{"term":3,"index":9}`,
	`{"term":3,"index":10,"data":[` + schema + `,{"T":{"b":{"name":"converted"}}}]}`,
}

func TestEntriesThatANewLeaderOverruledAreLeftOut(t *testing.T) {
	log, err := read(file("CLUSTER", clustered...))
	if err != nil || log.Damage != nil || !log.Compacted {
		t.Fatalf("%+v, %v", log, err)
	}
	var got []string
	for _, c := range log.Commits {
		got = append(got, fmt.Sprint(c.Changes[0].Add["name"], c.Whole))
	}
	if diff := cmp.Diff([]string{"[snapshot] true", "[kept] false", "[converted] true"}, got); diff != "" {
		t.Error(diff)
	}
}

// The records get sound headers, or the fuzzer would never pass the checksum.
func FuzzReadLog(f *testing.F) {
	f.Add(strings.Join(standalone, "\x00"), false)
	f.Add(strings.Join(clustered, "\x00"), true)
	f.Fuzz(func(t *testing.T, records string, cluster bool) {
		_, _ = read([]byte(records))
		log, err := read(file(map[bool]string{false: "JSON", true: "CLUSTER"}[cluster], strings.Split(records, "\x00")...))
		if err == nil && len(log.Commits) > 0 && !log.Commits[0].Whole {
			t.Errorf("the first commit is not whole: %+v", log.Commits[0])
		}
	})
}
