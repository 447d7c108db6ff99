package capture

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"
)

// ErrNoOpenFlow says that a capture holds no OpenFlow that can be read.
var ErrNoOpenFlow = errors.New("no OpenFlow in this capture")

const (
	howToCapture = `Capture the channel on the controller's machine, with "tcpdump -i any -s 0 -w FILE tcp port 6653 or tcp port 6633". ` +
		`OVN and Antrea speak over a Unix socket, which only "med record --ovs" sees`
	howToDecrypt = `Record it with "med record --proxy", which can speak TLS to both sides, or with "med record --ovs"; ` +
		`or give MED the output of "ovs-ofctl dump-flows"`
)

// whyEmpty explains a survey that found no channel, and says what to do.
func (s *survey) whyEmpty(file *extent) error {
	why, advice := fmt.Sprintf("none of its %d TCP segments holds a whole message", s.segments), howToCapture
	switch {
	case s.encrypted != nil:
		why, advice = "the channel is encrypted by TLS, as between "+s.encrypted.ends.String(), howToDecrypt
	case s.otherTLS:
		why, advice = "it holds TLS, which MED cannot read", "If that is the channel: "+howToDecrypt+".\nIf not: "+howToCapture
	case s.packets == 0:
		why = "it has no packets"
	case s.segments == 0 && len(s.unsupported) > 0:
		why = s.unsupportedLinks()
	case s.segments == 0:
		why = fmt.Sprintf("none of its %d packets is TCP with a whole header", s.packets)
	}
	if file.trouble != nil {
		why += "; " + file.describeTrouble()
	}
	return fmt.Errorf("%s: %w: %s.\n%s", file.Path, ErrNoOpenFlow, why, advice)
}

func (s *survey) unsupportedLinks() string {
	return fmt.Sprintf("MED does not read link type %d, only Ethernet, loopback, raw IP and Linux's SLL and SLL2",
		slices.Min(slices.Collect(maps.Keys(s.unsupported))))
}

func (e *extent) describeTrouble() string {
	if errors.Is(e.trouble, io.ErrUnexpectedEOF) {
		return fmt.Sprintf("the file is cut short in packet %d", e.packets+1)
	}
	return fmt.Sprintf("the file is damaged at packet %d (%v)", e.packets+1, e.trouble)
}

// warnings says what the capture lacks. The channels have their nodes by now.
func (s *survey) warnings(files []*extent) []string {
	var warnings []string
	for _, file := range files {
		if file.trouble != nil {
			warnings = append(warnings, fmt.Sprintf("%s: %s; the %d whole packets before it were read", file.Path, file.describeTrouble(), file.packets))
		}
	}
	warnIf := func(trouble bool, format string, args ...any) {
		if trouble {
			warnings = append(warnings, files[0].Path+": "+fmt.Sprintf(format, args...))
		}
	}
	t := tallyChannels(s.channels)
	warnIf(s.cut > 0, `the snapshot length cut %d packets short; capture with "tcpdump -s 0"`, s.cut)
	warnIf(t.oneWay > 0, `only one direction of %d connections was captured; filter by "port", not by "src port" or "dst port"`, t.oneWay)
	warnIf(t.holes > 0, `%d bytes of OpenFlow are missing, in %d places; "med info" lists the gaps`, t.missing, t.holes)
	warnIf(t.nameless > 0, "%d connections ended before their switch said who it was; their events have no node", t.nameless)
	warnIf(s.backwards > time.Second, "the clock steps back by %s; that much is added to the times after it", s.backwards.Round(time.Millisecond))
	if s.encrypted != nil {
		warnIf(true, "a channel is encrypted by TLS and was left out: that between %s", s.encrypted.ends)
	}
	if len(s.unsupported) > 0 {
		warnIf(true, "some packets were left out: %s", s.unsupportedLinks())
	}
	return warnings
}

type tally struct {
	nameless, oneWay, holes int
	missing                 int64
}

func tallyChannels(channels []*channel) (t tally) {
	for _, c := range channels {
		if c.node.name == "" {
			t.nameless++
			continue
		}
		for _, h := range c.halves {
			if len(h.holes) == 1 && h.holes[0] == h.whole {
				t.oneWay++
				continue
			}
			t.holes += len(h.holes)
			for _, hole := range h.holes {
				t.missing += hole.end - hole.start
			}
		}
	}
	return t
}
