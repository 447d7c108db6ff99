package policy

import (
	"strings"
	"testing"

	"github.com/med/med/internal/codec/textfile"
)

// A policy file gives whole rules, or an error that names it.
func FuzzPolicy(f *testing.F) {
	f.Add("- reach: {from: h1, to: h2, packets: \"tcp,tp_dst=443\"}\n- isolate: &a {from: h3, to: h2}\n- waypoint: {<<: *a, via: fw}\n")
	f.Add(`[{"reach": {"from": "s1:1", "to": "s2", "packets": "ip,nw_dst=192.0.2.0/24,ct_next=+trk+est"}}]`)
	f.Fuzz(func(t *testing.T, text string) {
		policy, err := Parse(textfile.FromString("policy.yaml", text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "policy.yaml:") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		for _, rule := range policy.rules {
			if rule.from == "" || rule.to == "" || rule.line < 1 {
				t.Errorf("accepted %+v", rule)
			}
		}
	})
}
