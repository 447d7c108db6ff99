// Package frrconf reads as much of an FRR configuration as it takes to save it safely and to run it.
package frrconf

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/med/med/internal/codec/textfile"
)

// secrets match a line up to its secret, and then the secret.
var secrets = []*regexp.Regexp{
	regexp.MustCompile(`(?im)^([ \t]*(?:enable |neighbor \S+ |isis |openfabric |area-|domain-)?password (?:8 |clear |md5 )?)\S+`),
	regexp.MustCompile(`(?im)^(.*\b(?:key-string|authentication-key|message-digest-key \d+ md5|authentication string|nhrp authentication|hash-algo \S+ key) )\S.*`),
}

// WithoutSecrets puts one word in place of every password and key. Routers that shared a secret so still do.
func WithoutSecrets(config []byte) []byte {
	for _, secret := range secrets {
		config = secret.ReplaceAll(config, []byte("${1}hidden"))
	}
	return config
}

// A Config is one router's configuration, as in frr.conf.
type Config struct {
	// Path names it in errors, and Text has each command on the line that it had there.
	Path, Text string
}

// passedOver matches what vtysh prints ahead of a configuration, a prompt, and the commands that send
// logs to the machine's files.
var passedOver = regexp.MustCompile(`(?i)^\s*(Building configuration|Current configuration|\S+[#$] |log |agentx|service integrated)`)

// Read reads a configuration: a file of FRR, or the output of "show running-config".
func Read(path string) (Config, error) {
	file, err := textfile.Read(path)
	if err != nil {
		return Config{}, err
	}
	for i, line := range file.Lines {
		if passedOver.MatchString(line.Text) {
			file.Lines[i].Text = "!"
		}
	}
	return Config{path, file.Text()}, nil
}

// A protocol is what MED knows of one daemon.
type protocol struct {
	daemon string
	// sign matches a line that needs the daemon. vtysh drops in silence those of one that does not run.
	sign *regexp.Regexp
	// longest is the default of the timer that it may wait for in silence, and timer matches a line
	// that sets it, in seconds.
	longest time.Duration
	timer   *regexp.Regexp
}

func lines(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?m)^\s*(?:` + pattern + `)`) }

var protocols = []protocol{
	{"staticd", lines(`ip(v6)? route `), 0, nil},
	{"bfdd", lines(`bfd\b|[^!#\n]* bfd\b`), 0, nil},
	{"bgpd", lines(`router bgp\b`), 30 * time.Second, lines(`neighbor \S+ timers connect (\d+)`)},
	{"ospfd", lines(`(router|ip) ospf\b`), 40 * time.Second, lines(`ip ospf dead-interval (\d+|minimal)`)},
	{"ospf6d", lines(`(router|ipv6) ospf6\b`), 40 * time.Second, lines(`ipv6 ospf6 dead-interval (\d+)`)},
	{"isisd", lines(`router isis\b`), 30 * time.Second, lines(`lsp-gen-interval (?:level-\d )?(\d+)`)},
	{"fabricd", lines(`router openfabric\b`), 30 * time.Second, lines(`lsp-gen-interval (\d+)`)},
	{"ripd", lines(`router rip\b`), 35 * time.Second, lines(`timers basic (\d+)`)},
	{"ripngd", lines(`router ripng\b`), 35 * time.Second, lines(`timers basic (\d+)`)},
	{"babeld", lines(`router babel\b`), 20 * time.Second, nil},
	{"eigrpd", lines(`router eigrp\b`), 15 * time.Second, nil},
	{"pbrd", lines(`pbr-map `), 0, nil},
	{"vrrpd", lines(`vrrp `), 4 * time.Second, nil},
}

// Daemons returns the daemons that the configuration needs, zebra first.
func (c Config) Daemons() []string {
	names := []string{"zebra"}
	for _, p := range protocols {
		if p.sign.MatchString(c.Text) {
			names = append(names, p.daemon)
		}
	}
	return names
}

// LongestSilence returns how long the daemons may change no route, and yet not have converged.
func (c Config) LongestSilence() (longest time.Duration) {
	for _, p := range protocols {
		if p.sign.MatchString(c.Text) {
			longest = max(longest, c.timer(p.timer, time.Second, p.longest))
		}
	}
	return max(longest, c.Throttle()) + 2*time.Second
}

var lsaThrottle = lines(`timers throttle lsa all (\d+)`)

// Throttle returns how long after one change a daemon holds back the news of the next. OSPF sends an
// LSA at most once in 5 s, and so reacts more slowly just after its start than it does in service.
func (c Config) Throttle() time.Duration {
	if !slices.ContainsFunc(c.Daemons(), func(name string) bool { return strings.HasPrefix(name, "ospf") }) {
		return 0
	}
	return c.timer(lsaThrottle, time.Millisecond, 5*time.Second)
}

// timer returns the longest setting of a timer, or else its default.
func (c Config) timer(setting *regexp.Regexp, unit, usual time.Duration) (longest time.Duration) {
	if setting == nil || !setting.MatchString(c.Text) {
		return usual
	}
	for _, found := range setting.FindAllStringSubmatch(c.Text, -1) {
		n, _ := strconv.ParseUint(found[1], 10, 16) // "minimal" is less than any margin
		longest = max(longest, time.Duration(n)*unit)
	}
	return longest
}
