package picture

import (
	_ "embed" // for Style
	"fmt"
	"html"
	"io"
	"strings"

	"github.com/med/med/internal/app/plain"
)

// Style is the style sheet of every picture. It defines the colours, light and dark, as variables.
//
//go:embed picture.css
var Style string

// Markup is SVG in which all foreign text has been escaped.
type Markup string

// A canvas collects markup.
type canvas struct{ strings.Builder }

// add formats markup, and escapes each argument that is a string.
func (c *canvas) add(format string, args ...any) {
	escaped := make([]any, len(args))
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			arg = html.EscapeString(plain.Text(text))
		}
		escaped[i] = arg
	}
	fmt.Fprintf(c, format, escaped...)
}

func (c *canvas) markup() Markup { return Markup(c.String()) }

// outline draws a box's shape, grown on each side. Routers and hosts are round.
func (c *canvas) outline(b *box, class string, grow float64) {
	radius := b.height / 2
	if b.kind == "switch" {
		radius = 5
	}
	c.add(`<rect class="%s" x="%.1f" y="%.1f" width="%.1f" height="%.1f" rx="%.0f"/>`,
		class, b.x-b.width/2-grow, b.y-b.height/2-grow, b.width+2*grow, b.height+2*grow, radius+grow)
}

// Size returns the picture's width and height.
func (m *Map) Size() (width, height float64) { return m.width, m.height }

// Links returns the lowest layer of the picture: machines, tunnels and links.
func (m *Map) Links() Markup {
	var c canvas
	m.drawMachines(&c)
	class := "link"
	if len(m.wires) > 300 && len(m.wires) > 3*len(m.nodes) {
		class = "link many"
	}
	for _, w := range m.wires {
		c.add(`<path class="%s" d="%s"><title>%s — %s</title></path>`+"\n", class, w.curve, w.Link[0].String(), w.Link[1].String())
	}
	for _, n := range m.nodes {
		for _, h := range n.hosts {
			c.add(`<path class="link" d="%s"/>`+"\n", h.cord)
		}
	}
	return c.markup()
}

// Nodes returns the layer of nodes and hosts. Each is a group with the attribute data-node or
// data-host, which holds its place in the list that Names returns.
func (m *Map) Nodes() Markup {
	var c canvas
	draw := func(b *box, class string, index int, title string) {
		c.add(`<g data-%s="%d"><title>%s</title>`, class, index, title)
		c.outline(b, class, 0)
		c.add(`<text class="%s-name" x="%.1f" y="%.1f">%s</text></g>`+"\n", class, b.x, b.y, b.label)
	}
	hosts := 0
	for i, n := range m.nodes {
		draw(n, "node", i, n.kind+" "+n.name)
		for _, h := range n.hosts {
			title := fmt.Sprintf("host %s at %s %s", h.name, h.At, h.MAC)
			draw(&h.box, "host", hosts, strings.TrimSpace(title))
			hosts++
		}
	}
	return c.markup()
}

// Names returns the names of the nodes and the hosts, in the order that they are drawn.
func (m *Map) Names() (nodes, hosts []string) {
	nodes, hosts = []string{}, []string{}
	for _, n := range m.nodes {
		nodes = append(nodes, n.name)
		for _, h := range n.hosts {
			hosts = append(hosts, h.name)
		}
	}
	return nodes, hosts
}

// WriteSVG writes the picture as a file of its own.
func (m *Map) WriteSVG(w io.Writer) error {
	var c canvas
	c.add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" width="%.0[1]f" height="%.0[2]f" role="img">`+"\n", m.width, m.height)
	c.add("<title>The network</title>\n<style>\n%s</style>\n", Markup(Style))
	c.add(`<rect class="ground" width="100%%" height="100%%"/>`+"\n%s%s</svg>\n", m.Links(), m.Nodes())
	_, err := io.WriteString(w, c.String())
	return err
}
