package openflow_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/med/med/internal/codec/ofctl"
	"github.com/med/med/internal/codec/openflow"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/packet/flow"
	"github.com/med/med/internal/testkit/testenv"
)

var versions = []openflow.Version{openflow.V10, openflow.V11, openflow.V12, openflow.V13, openflow.V14, openflow.V15}

// tableIDs is the dialect that ovs-ofctl turns on when a flow names a table.
var tableIDs = openflow.Dialect{TableIDs: true}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func protocol(v openflow.Version) string { return "OpenFlow" + strings.ReplaceAll(v.String(), ".", "") }

func lines(file string) []string {
	return strings.Split(strings.TrimSpace(string(must(os.ReadFile(file)))), "\n")
}

// sentByOfctl runs ovs-ofctl against a listener of the test's own, and returns the updates that it sent.
func sentByOfctl(t *testing.T, v openflow.Version, command string, input []string) (updates [][]byte) {
	t.Helper()
	testenv.Programs(t, "ovs-ofctl")
	folder := must(os.MkdirTemp("", "of")) // A socket's path must be short.
	defer os.RemoveAll(folder)
	listener := must(net.Listen("unix", filepath.Join(folder, "s")))
	done := make(chan struct{})
	go func() {
		defer close(done)
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			updates = takeUpdates(conn, v)
		}
	}()
	cmd := exec.Command("ovs-ofctl", "--no-names", "-O", protocol(v), command, "unix:"+listener.Addr().String(), "-")
	cmd.Stdin = strings.NewReader(strings.Join(input, "\n"))
	out, err := cmd.CombinedOutput()
	listener.Close()
	<-done
	if err != nil || len(updates) != len(input) {
		t.Fatalf("ovs-ofctl sent %d of %d updates: %v\n%s", len(updates), len(input), err, out)
	}
	return updates
}

func takeUpdates(conn net.Conn, v openflow.Version) (updates [][]byte) {
	reader := openflow.NewReader(conn)
	for answer := (openflow.Message{Version: v, Body: &openflow.Hello{}}); ; {
		if answer.Body != nil {
			if _, err := conn.Write(must(openflow.Encode(answer))); err != nil {
				return updates
			}
		}
		msg, err := reader.Next()
		if err != nil {
			return updates
		}
		answer.XID, answer.Body = openflow.XID(msg), nil
		if kind := openflow.TypeOf(msg); kind == openflow.TypeBarrierRequest {
			answer.Body = &openflow.BarrierReply{}
		} else if kind.IsUpdate() {
			updates = append(updates, bytes.Clone(msg))
		}
	}
}

var messageStart = regexp.MustCompile(`(?m)^(OFPT|OFPST|NXT|NXST|ONFT|ONFST)_\w+( request| reply)? |^\*\*\*decode error`)

// printedByOfctl returns what ovs-ofctl makes of each message, without the name of its encoding.
func printedByOfctl(t *testing.T, msgs ...[]byte) []string {
	t.Helper()
	testenv.Programs(t, "ovs-ofctl")
	const mark = "(xid=0x600dface):"
	separator := must(openflow.Encode(openflow.Message{Version: openflow.V10, XID: 0x600dface, Body: &openflow.BarrierReply{}}))
	cmd := exec.Command("ovs-ofctl", "--no-names", "ofp-parse", "-")
	cmd.Stdin = bytes.NewReader(bytes.Join(msgs, separator))
	texts := strings.Split(messageStart.ReplaceAllStringFunc(string(must(cmd.Output())), func(name string) string {
		return strings.Repeat(name, strings.Count(name, "decode error"))
	}), mark)
	if len(texts) != len(msgs) {
		t.Fatalf("ovs-ofctl printed %d of %d messages", len(texts), len(msgs))
	}
	for i := range texts {
		texts[i] = strings.TrimSpace(texts[i])
	}
	return texts
}

// sameRule compares rules whatever their spelling. Opaque items have no common form in text and on
// the wire, so there only the number counts.
func sameRule(got, want *flow.Rule) bool {
	opaque := func(r *flow.Rule) (n int) {
		flow.Walk(r.Actions, func(a flow.Action) {
			if _, ok := a.(flow.Opaque); ok {
				n++
			}
		})
		return n
	}
	a, b := *got, *want
	a.Actions, b.Actions, a.Match.Opaque, b.Match.Opaque = nil, nil, nil, nil
	return reflect.DeepEqual(a, b) && len(got.Match.Opaque) == len(want.Match.Opaque) && opaque(got) == opaque(want) &&
		(opaque(got) > 0 || ofctl.ActionsKey(got.Match, got.Actions) == ofctl.ActionsKey(want.Match, want.Actions))
}

var addedFlow = regexp.MustCompile(`^.*?: ADD `)

// ruleIn reads ovs-ofctl's printing of a flow-mod. In OpenFlow 1.0 that never shows the table.
func ruleIn(text string) (flow.Rule, error) {
	text = strings.NewReplacer("table:", "table=", "goto_table:", "goto_table:", "cookie:", "cookie=", " idle:", " idle_timeout=",
		" hard:", " hard_timeout=", "importance:", "importance=").Replace(addedFlow.ReplaceAllString(" "+text, " "))
	return ofctl.ParseRule(text, nil)
}

// agreeOnFlows checks both ways against ovs-ofctl: what it encodes decodes to what the text says,
// and what we encode of that reads the same to it as its own message.
func agreeOnFlows(t *testing.T, v openflow.Version, texts []string) {
	theirs := sentByOfctl(t, v, "add-flows", texts)
	var ours [][]byte
	for i, msg := range theirs {
		m, err := tableIDs.Decode(msg)
		if err != nil {
			t.Fatalf("%s: %v", texts[i], err)
		}
		got, want := &m.Body.(*flow.FlowMod).Rule, must(ofctl.ParseRule(texts[i], nil))
		if !sameRule(got, &want) {
			t.Errorf("decoded\n\t%s\nfrom\n\t%s", ofctl.FormatRule(got), ofctl.FormatRule(&want))
		}
		if v == openflow.V10 { // ofp-parse knows nothing of table ids.
			got.Table, theirs[i] = 0, withoutTable(msg)
		}
		ours = append(ours, must(tableIDs.Append(nil, m)))
	}
	want := printedByOfctl(t, theirs...)
	for i, got := range printedByOfctl(t, ours...) {
		if got != want[i] || strings.Contains(got, "decode error") && !strings.Contains(texts[i], "tun_metadata") {
			t.Errorf("ovs-ofctl reads ours as\n\t%s\nand its own as\n\t%s", got, want[i])
		}
	}
}

func withoutTable(msg []byte) []byte {
	const vendor, standardOffset, niciraOffset = 4, 56, 24
	if msg = bytes.Clone(msg); msg[1] == vendor {
		msg[niciraOffset] = 0
	} else {
		msg[standardOffset] = 0
	}
	return msg
}

func sampleFlows(v openflow.Version) []string {
	texts := lines("testdata/flows.txt")
	if v >= openflow.V13 {
		texts = append(texts, lines("testdata/flows13.txt")...)
	}
	return texts
}

// fitting returns the flows that ovs-ofctl agrees to send in version v.
func fitting(v openflow.Version, texts []string) []string {
	return slices.DeleteFunc(texts, func(text string) bool {
		return v == openflow.V11 && exec.Command("ovs-ofctl", "-O", protocol(v), "parse-flow", text).Run() != nil
	})
}

func TestFlowsAgreeWithOfctl(t *testing.T) {
	for _, v := range versions {
		t.Run(v.String(), func(t *testing.T) {
			testenv.Programs(t, "ovs-ofctl")
			agreeOnFlows(t, v, fitting(v, sampleFlows(v)))
		})
	}
}

// Every version can say every one of these flows, if need be by an extension.
func TestParsedFlowsEncodeInEveryVersion(t *testing.T) {
	for _, v := range versions {
		var rules []flow.Rule
		var msgs [][]byte
		for _, text := range lines("testdata/flows.txt") {
			if rule := must(ofctl.ParseRule(text, nil)); rule.Table == 0 && !strings.Contains(text, "tun_metadata") {
				rules = append(rules, rule)
				msgs = append(msgs, must(openflow.Encode(openflow.Message{Version: v, Body: &flow.FlowMod{Rule: rule, BufferID: flow.NoBuffer}})))
			}
		}
		for i, text := range printedByOfctl(t, msgs...) {
			if got, err := ruleIn(text); err != nil || !sameRule(&got, &rules[i]) {
				t.Errorf("%v: ovs-ofctl reads\n\t%s\nas\n\t%s (%v)", v, ofctl.FormatRule(&rules[i]), text, err)
			}
		}
	}
}

// corpusFlows returns the first few hundred flows of each dump in the corpus, with numbers for names.
func corpusFlows(t *testing.T) (texts []string) {
	const perFile = 700
	seen := map[string]bool{}
	err := filepath.WalkDir(testenv.Corpus(t), func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".flows") && !strings.Contains(path, "dump-flows") {
			return err
		}
		dump, err := ofctl.ReadFlows(must(textfile.Read(path)), &ofctl.Names{MakeUp: true})
		if err != nil {
			t.Logf("passing over %v", err)
		}
		for _, f := range dump.Items[:min(len(dump.Items), perFile)] {
			if text := ofctl.FormatRule(&f.Rule); !seen[text] {
				seen[text], texts = true, append(texts, text)
			}
		}
		return nil
	})
	if err != nil || len(texts) < 1000 {
		t.Fatalf("found %d flows: %v", len(texts), err)
	}
	return texts
}

func TestCorpusFlowsAgreeWithOfctl(t *testing.T) {
	texts := corpusFlows(t)
	for _, v := range []openflow.Version{openflow.V13, openflow.V15} {
		t.Run(fmt.Sprint(v), func(t *testing.T) { agreeOnFlows(t, v, texts) })
	}
}

func TestGroupsAgreeWithOfctl(t *testing.T) {
	for _, v := range versions {
		texts := lines("testdata/groups.txt")
		if v == openflow.V10 || v == openflow.V15 {
			texts = append(texts, "group_id=5,type=select,selection_method=hash,selection_method_param=7,"+
				"fields(ip_src,ip_dst=255.255.0.0,tcp_src),bucket=bucket_id:9,weight:100,actions=output:1")
		}
		theirs := sentByOfctl(t, v, "add-groups", texts)
		var ours [][]byte
		for i, msg := range theirs {
			m, want := must(openflow.Decode(msg)), must(ofctl.ParseGroup(texts[i], nil))
			if got := &m.Body.(*flow.GroupMod).Group; ofctl.GroupKey(got) != ofctl.GroupKey(&want) {
				t.Errorf("%v: decoded %s from %s", v, ofctl.FormatGroup(got), texts[i])
			}
			ours = append(ours, must(openflow.Encode(m)))
		}
		if got, want := printedByOfctl(t, ours...), printedByOfctl(t, theirs...); !slices.Equal(got, want) {
			t.Errorf("%v: ovs-ofctl reads ours as\n%q\nand its own as\n%q", v, got, want)
		}
	}
}
