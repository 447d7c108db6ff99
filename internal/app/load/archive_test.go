package load_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ulikunitz/xz"

	"github.com/med/med/internal/app/load"
	"github.com/med/med/internal/testkit/dumptest"
)

// tarOf makes an archive. A text that starts with "->" is the target of a link.
func tarOf(t testing.TB, members files) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		text := members[name]
		h := &tar.Header{Name: name, Size: int64(len(text)), ModTime: time.Unix(1e9, 0)}
		if target, ok := strings.CutPrefix(text, "->"); ok {
			h.Typeflag, h.Linkname, h.Size, text = tar.TypeSymlink, target, 0, ""
		}
		err := w.WriteHeader(h)
		if _, writeErr := io.WriteString(w, text); errors.Join(err, writeErr) != nil {
			t.Fatal(err, writeErr)
		}
	}
	_ = w.Close()
	return out.String()
}

func zipOf(t testing.TB, members files) string {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for name, text := range members {
		member, err := w.Create(name)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(member, text)
	}
	_ = w.Close()
	return out.String()
}

func xzOf(t testing.TB, data string) string {
	var out bytes.Buffer
	w, err := xz.WriterConfig{DictCap: 1 << 16}.NewWriter(&out)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(w, data)
	_ = w.Close()
	return out.String()
}

func sosreport(t testing.TB, host string) string {
	const dump = "openvswitch/ovs-ofctl_dump-flows_br0"
	top := "sosreport-" + host + "-2026/"
	return tarOf(t, files{
		top + "hostname": "->sos_commands/host/hostname", top + "sos_commands/host/hostname": host + "\n", top + "var/log/messages": "\x00",
		top + "sos_commands/" + dump:            "->../../sos_strings/" + dump + ".tailed",
		top + "sos_strings/" + dump + ".tailed": "=1 actions=drop\ntable=1 actions=drop\n",
		top + "sos_commands/networking/ip_rule": "->/etc/passwd", top + "sos_commands/networking/ip_link": "->ip_link",
	})
}

func TestArchivesAreReadAsFolders(t *testing.T) {
	const one, two = "br0?: table=1,  actions=drop;", "a/br0?: table=1,  actions=drop; b/br0?: table=1,  actions=drop;"
	both := files{"sosreport-a.tar.xz": xzOf(t, sosreport(t, "a")), "b.tgz": zipped(sosreport(t, "b")), "sosreport-a.tar.xz.sha256": "0"}
	whole := tarOf(t, files{"s1.flows": strings.Repeat("# comment\n", 200) + "actions=drop\n"})
	var bomb bytes.Buffer
	_ = tar.NewWriter(&bomb).WriteHeader(&tar.Header{Name: "s1.flows", Size: 1 << 30})
	for _, c := range [][2]string{
		{both["sosreport-a.tar.xz"], one}, {both["b.tgz"], one}, {zipOf(t, both), two}, {whole, "s1:  actions=drop;"},
		{zipOf(t, files{"d/../d/s1.txt": "actions=drop", "d/notes.txt": "Dear all", "__MACOSX/d/._s1.txt": "\x00"}), "s1:  actions=drop;"},
		{whole[:1024], "the archive is cut short"}, {zipped(bomb.String()), "more than 200 times its size, which is the limit"},
		{xzOf(t, "actions=drop"), "it holds no tar archive; a single file must be plain or gzipped"},
		{strings.Repeat(zipped(strings.Repeat("actions=drop\n", 1<<17)), 100), "more than 200 times its size, which is the limit"},
		{"actions=" + strings.Repeat("1,", 3<<20), "a line is longer than 4 MiB, which is the limit"},
	} {
		if got := holdings(t, saved(t, "it", c[0])); !strings.HasSuffix(got, c[1]) {
			t.Errorf("\n got %s\nwant %s", got, c[1])
		}
	}
	folder := t.TempDir()
	if dumptest.Save(t, folder, both); holdings(t, folder) != two {
		t.Errorf("a folder of them gives %s", holdings(t, folder))
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(sosreport(f, "a"))
	f.Add(zipOf(f, files{"a/s1.flows": "actions=drop", "b.tar": sosreport(f, "b")}))
	f.Fuzz(func(t *testing.T, data string) {
		if state, err := load.End(t.Context(), saved(t, "it", data), load.Options{}); (state == nil) == (err == nil) {
			t.Errorf("it gives %v, %v", state, err)
		}
	})
}
