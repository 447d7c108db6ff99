package frrconf

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSecretsAreHidden(t *testing.T) {
	for _, line := range []string{
		"password %s", "enable password 8 %s", " neighbor SPINE password %s", " ip ospf authentication-key %s",
		" ip ospf message-digest-key 1 md5 %s", " area 1 virtual-link 10.0.0.1 message-digest-key 2 md5 %s", "  key-string %s",
		" isis password md5 %s", " area-password clear %s authenticate snp validate", " domain-password md5 %s", " ip rip authentication string %s",
		" ipv6 ospf6 authentication key-id 1 hash-algo hmac-sha-256 key %s", " neighbor 10.0.0.1 password %s",
	} {
		if got := string(WithoutSecrets(fmt.Appendf(nil, "!\n"+line+"\nend\n", "s3cr3t"))); got != fmt.Sprintf("!\n"+line+"\nend\n", "hidden") {
			t.Errorf("%s becomes %q", line, got)
		}
	}
}

func TestAConfigurationNamesItsDaemonsAndTimers(t *testing.T) {
	for text, want := range map[string]string{
		"ip route 10.0.0.0/8 Null0\n! router bgp 1\n":                                                  "[zebra staticd] 0s 2s",
		"\ufeffr1# show run\r\nBuilding configuration...\r\nrouter ospf\r\nlog file /x\r\n":            "[zebra ospfd] 5s 42s",
		"interface a\n ip ospf dead-interval 3\n ip ospf bfd\nrouter ospf\n timers throttle lsa all 0": "[zebra bfdd ospfd] 0s 5s",
		"router bgp 1\n neighbor F timers connect 1\n":                                                 "[zebra bgpd] 0s 3s",
	} {
		path := filepath.Join(t.TempDir(), "r1.conf")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := Read(path)
		if got := fmt.Sprint(c.Daemons(), c.Throttle(), c.LongestSilence()); err != nil || got != want || strings.ContainsAny(c.Text, "#\r") || strings.Contains(c.Text, "log file") {
			t.Errorf("%q: %s, %q, %v", text, got, c.Text, err)
		}
	}
}
