package playback

import (
	"fmt"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/iproute"
	"github.com/med/med/internal/codec/openflow/describe"
	"github.com/med/med/internal/packet/routing"
	"github.com/med/med/internal/store"
	"github.com/med/med/internal/store/payload"
	"github.com/med/med/network"
)

func describeMessage(e *store.Event) string { return describe.Message(e.Data) }

func describeConnect(e *store.Event) string {
	return describePayload(e, func(c payload.Connect) []string {
		return []string{
			when(c.Switch != "", "from "+c.Switch), when(c.Controller != "", "to "+c.Controller), when(c.DatapathID != "", "dpid "+c.DatapathID),
			when(c.MidStream, "seen mid-stream"), when(c.Observer, "MED's own"),
		}
	})
}

func describeGap(e *store.Event) string {
	return describePayload(e, func(g payload.Gap) []string {
		return []string{g.Reason, when(g.Bytes > 0, fmt.Sprint(g.Bytes, " bytes")), when(g.Harmless, "no update was lost")}
	})
}

func describeSwitchDump(e *store.Event) string {
	return describePayload(e, func(d payload.SwitchDump) []string {
		return []string{
			counted("flows", d.Flows), counted("groups", d.Groups), counted("meters", d.Meters), counted("ports", d.Ports),
			counted("interfaces", d.Interfaces), when(d.Gone, "the switch is gone"), when(d.Partial != nil, "partial"),
		}
	})
}

func describeRouterDump(e *store.Event) string {
	return describePayload(e, func(d routing.Dump) []string {
		return []string{
			counted("routes", d.Routes), counted("rules", d.Rules), counted("nexthops", d.Nexthops), counted("links", d.Links),
			counted("addresses", d.Addresses), counted("neighbours", d.Neighbours),
		}
	})
}

func describeRouterUpdate(e *store.Event) string {
	return describePayload(e, func(updates []routing.Update) (lines []string) {
		for _, u := range updates {
			lines = append(lines, iproute.FormatUpdate(u))
		}
		return lines
	})
}

func describeWiring(e *store.Event) string {
	return describePayload(e, func(t network.Topology) []string {
		return []string{counted("links", t.Links), counted("hosts", t.Hosts)}
	})
}

func describeFault(e *store.Event) string {
	return describePayload(e, func(f network.Fault) []string { return []string{strings.TrimPrefix(f.News(), "fault ")} })
}

// describePayload joins those phrases about an event's JSON that are not empty.
func describePayload[T any](e *store.Event, phrases func(T) []string) string {
	value, err := Payload[T](e)
	if err != nil {
		return err.Error()
	}
	return strings.Join(slices.DeleteFunc(phrases(value), func(phrase string) bool { return phrase == "" }), "; ")
}

func when(condition bool, phrase string) string {
	if condition {
		return phrase
	}
	return ""
}

func counted[T any](noun string, list []T) string {
	return when(list != nil, fmt.Sprint(noun, ": ", len(list)))
}
