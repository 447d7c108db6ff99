package dumps

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/foreign"
	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/textfile"
	"github.com/med/med/internal/codec/transcript"
	"github.com/med/med/internal/source/archive"
)

// A paste is one file, which may hold the outputs of several commands, from several nodes.
type paste struct {
	// named is what the file's name says, and alone that its content counts for more.
	named dumpFile
	alone bool

	dumps []dumpFile
	// unread says why the first section that is no dump is none.
	unread error
	notes
}

func readText(files *archive.Files, path string) (textfile.File, error) {
	in, err := files.Open(path)
	if err != nil {
		return textfile.File{}, err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return textfile.File{}, err
	}
	return textfile.DecodeSized(path, in, info.Size())
}

// read finds the dumps in the file. It fails if there are none.
func (p *paste) read(files *archive.Files) error {
	path := p.named.path
	text, err := readText(files, path)
	if err != nil {
		return err
	}
	p.named.tailed = strings.HasSuffix(path, tailed) || strings.HasSuffix(files.Link(path), tailed)
	sections := transcript.Split(text, lists)
	for i := range sections {
		if err := p.take(&sections[i], len(sections) == 1); err != nil {
			return err
		}
	}
	if p.dumps == nil && p.unread == nil && p.named.kind != unknown {
		p.add(p.named, &sections[len(sections)-1])
	}
	if p.dumps == nil {
		return cmp.Or(p.unread, text.Errorf(0, "the file is empty; if that is the whole dump, name it NODE.flows or NODE.routes"))
	}
	p.dropRepeats()
	p.nameNodes()
	return nil
}

// take adds the dump of a section, if it is one. What its command says counts first.
func (p *paste) take(s *transcript.Section, only bool) error {
	start := textfile.File{Lines: s.Output.Lines[:min(len(s.Output.Lines), enoughLines)]}.Unpaste().Lines
	d := byCommand(&s.Command)
	if d.node = cmp.Or(s.Node, d.node); d.kind != unknown && d.kind != ipOutput && !d.ofMachine() && d.node == "" && len(start) == 0 {
		return nil // Mininet's banners follow
	} else if d.kind != unknown {
		p.add(d, s)
		return nil
	}
	if len(start) == 0 && len(s.Output.Lines) <= enoughLines {
		return nil
	}
	if format := foreign.Recognize(start); format != nil {
		return p.translate(format, s, only)
	}
	if d = p.named; p.alone || d.kind == unknown || !only {
		// A title is not taken for the dump that the file's name promises.
		if d = byContent(s.Output, start, d, only); d.kind == unknown {
			p.skip(s, explainUnknown(s.Output))
			return nil
		}
	}
	d.node = cmp.Or(s.Node, s.Namespace)
	p.add(d, s)
	return nil
}

func (p *paste) skip(s *transcript.Section, why error) {
	if p.unread == nil || s.Line != 0 && p.warnings == nil {
		p.unread = why
	}
	if s.Line != 0 {
		p.warnf("%s:%d: ignored the output of %.80q", s.Output.Name, s.Line, s.Text)
	}
}

func (p *paste) translate(format *foreign.Format, s *transcript.Section, only bool) error {
	tables, err := format.Read(s.Output)
	if err != nil && (only || format.Translated()) {
		return err
	} else if err != nil {
		p.unread = err
		p.warnf("%v", err)
		return nil
	}
	if format.Caveat != "" {
		p.warnf("%s: %s", s.Output.Name, format.Caveat)
	}
	for _, t := range tables {
		d, translated := dumpFile{kind: flows, node: t.Switch, datapathID: t.Switch}, *s
		if t.Switch == "" {
			d = ip(iproute.Routes)
			d.node, d.selector = s.Namespace, frrSelector(s.Words)
		}
		translated.Output, translated.Finished = t.Text, true
		p.add(d, &translated)
	}
	return nil
}

// frrSelector returns what follows "show ip route", unless that only names VRFs.
func frrSelector(words []string) string {
	_, selector, _ := strings.Cut(strings.Join(words, " "), " route ")
	if rest := strings.Fields(selector); len(rest) >= 2 && (rest[0] == "vrf" || rest[0] == "table") {
		return strings.Join(rest[2:], " ")
	}
	return selector
}

func (p *paste) add(d dumpFile, s *transcript.Section) {
	d.path, d.tailed, d.text, d.command, d.finished = p.named.path, p.named.tailed, &s.Output, s.Command, s.Finished
	if d.family == iproute.AnyFamily && d.object == p.named.object {
		d.family = p.named.family
	}
	p.dumps = append(p.dumps, d)
}

// dropRepeats keeps the last output of a command that was run several times.
func (p *paste) dropRepeats() {
	key := func(d *dumpFile) string {
		return fmt.Sprint(d.command.Host, d.node, d.kind, d.object, d.family, d.tool, d.table, d.command.Words, d.command.Pipes)
	}
	if len(p.dumps) == 1 {
		return
	}
	last := map[string]*textfile.File{}
	for i := range p.dumps {
		last[key(&p.dumps[i])] = p.dumps[i].text
	}
	p.dumps = slices.DeleteFunc(p.dumps, func(d dumpFile) bool {
		repeated := d.command.Words != nil && last[key(&d)] != d.text
		if repeated {
			p.warnf("%s:%d: ignored the output of %.80q: the same command follows, and its last output counts", d.path, d.command.Line, d.command.Text)
		}
		return repeated
	})
}

// nameNodes names a file's only node after the file. Several go by their bridges, namespaces and machines.
func (p *paste) nameNodes() {
	own := p.named.node
	if p.named.kind == unknown {
		own = stem(p.named.path)
	}
	type identity struct {
		host, node        string
		router, ofMachine bool
	}
	nodes, hosts, uses := map[identity]bool{}, map[string]bool{}, map[string]int{}
	for _, d := range p.dumps {
		if id := (identity{d.command.Host, d.node, d.kind == ipOutput, d.ofMachine()}); !nodes[id] {
			nodes[id], hosts[id.host] = true, true
			uses[d.node]++
		}
	}
	for i := range p.dumps {
		switch d := &p.dumps[i]; {
		case len(nodes) == 1 || d.node == "" && len(hosts) == 1 && p.named.kind != unknown:
			d.node = own
		case d.node == "":
			d.node = cmp.Or(d.command.Host, own)
		case uses[d.node] > 1 && len(hosts) > 1:
			d.node = cmp.Or(d.command.Host, own) + "/" + d.node
		}
	}
}

func stem(path string) string {
	name := strings.TrimSuffix(filepath.Base(path), ".gz")
	return cmp.Or(strings.TrimSuffix(name, filepath.Ext(name)), name)
}
