package transcript

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/textfile"
)

// A Command is a line that somebody typed.
type Command struct {
	Line int
	Text string
	// Host is the machine or container that it ran on, if the prompt or the command tells.
	Host string
	// Namespace is the network namespace, or the node of Mininet, that it ran in.
	Namespace string
	// Words are the program and its arguments, without sudo, ssh and the like. They are nil unless the
	// line runs just one of the programs that print a network's state, and shows its output.
	Words []string
	// Pipes holds the words of each program that the output was piped through.
	Pipes [][]string
}

var (
	programs = []string{
		"ovs-ofctl", "ovs-vsctl", "ovs-appctl", "ovs-dpctl", "dpctl", "ip", "route", "netstat", "vtysh", "show", "flows",
		"iptables", "ip6tables", "iptables-save", "ip6tables-save", "nft", "ipset", "sysctl", "bridge", "tc", "ipvsadm",
	}
	// wrappers run the rest of their line. After remotes comes the name of a machine or a container.
	wrappers = []string{"sudo", "doas", "sh", "bash", "env", "time", "watch", "timeout", "nsenter", "chroot"}
	remotes  = []string{"ssh", "docker", "podman", "kubectl", "oc", "crictl", "lxc"}
	// valued are the options of remotes that take a value.
	valued = []string{"-n", "--namespace", "-c", "--container", "-u", "--user", "-p", "-l", "-o", "-e", "--context"}
)

const maxProgram = 40 // bytes, with its folder

func startsCommand(word string) bool {
	if word == "" || word[0] <= '9' && word[0] != '/' || strings.IndexByte(word, '=') >= 0 {
		return false
	}
	word = path.Base(word)
	return slices.Contains(programs, word) || slices.Contains(wrappers, word) || slices.Contains(remotes, word)
}

// promptHost finds the machine in prompts such as "[root@hv1 ~]#", "me@hv1:~$" and "r1#".
var promptHost = regexp.MustCompile(`@([\w.-]+)|^([\w.-]+)(?::\S*)?[#$]$`)

func parseLine(text string, lists func(*Command) bool) (c Command, ok bool) {
	prompt, typed := textfile.CutPrompt(text)
	if first, _, _ := strings.Cut(typed, " "); prompt == "" && !startsCommand(first) {
		return c, false
	}
	c.Text = typed
	if m := promptHost.FindStringSubmatch(prompt); m != nil && !strings.HasPrefix(prompt, "sh-") && !strings.HasPrefix(prompt, "bash-") {
		c.Host = m[1] + m[2]
	}
	found := 0
	for _, pipeline := range pipelines(typed) {
		one := c
		if one.Pipes = pipeline[1:]; one.find(pipeline[0], strings.HasSuffix(prompt, "net>")) && lists(&one) {
			if found++; found == 1 {
				c = one
			}
		}
	}
	if found > 1 {
		c.Words, c.Pipes = nil, nil
	}
	sure := strings.Trim(prompt, "#") != ""
	return c, sure || found > 0
}

// find takes the program out of the words of a simple command, and reports whether there is one.
func (c *Command) find(words []string, mininet bool) bool {
	if slices.Contains(words, ">") || slices.Contains(words, ">>") {
		return false
	}
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.HasPrefix(word, "2>") })
	if mininet && len(words) > 1 && !startsCommand(words[0]) {
		c.Namespace, words = words[0], words[1:]
	}
	if len(words) == 0 || !startsCommand(words[0]) && !strings.Contains(words[0], "=") {
		return false
	}
	for remote := false; len(words) > 0; words = words[1:] {
		switch word := path.Base(words[0]); {
		case strings.Contains(words[0], " "): // as in: ssh hv1 'ip route | grep eth0'
			inner := pipelines(words[0])
			if len(inner) != 1 || slices.Equal(inner[0][0], words[:1]) {
				return false
			}
			c.Pipes = slices.Concat(inner[0][1:], c.Pipes)
			return c.find(inner[0][0], false)
		case word == "ip" && len(words) > 3 && strings.HasPrefix(words[1], "net") && strings.HasPrefix("exec", words[2]):
			c.Namespace, words = words[3], words[3:]
		case slices.Contains(programs, word) && !remote:
			c.Words = append([]string{word}, words[1:]...)
			return true
		case slices.Contains(remotes, word):
			remote = true
		case remote && slices.Contains(valued, word) && len(words) > 1:
			words = words[1:]
		case remote && word[0] != '-' && word != "exec" && word != "rsh" && word != "compose":
			c.Host, remote = word[strings.LastIndexByte(word, '@')+1:], false
		}
	}
	return false
}

// token is a word of the shell with its quotes, or an operator.
var token = regexp.MustCompile(`2>&1|2>\S*|&&|\|\||>>|[|;>]|(?:"[^"]*"|'[^']*'|[^\s|;>&"'])+`)

// pipelines returns the words of each program of each pipeline on a line. None is empty.
func pipelines(text string) (all [][][]string) {
	const longest = 4096
	var pipeline [][]string
	var words []string
	for _, t := range append(token.FindAllString(text[:min(len(text), longest)], -1), ";") {
		if t[0] == '#' {
			t, text = ";", ""
		} else if text == "" {
			break
		}
		ends := t == ";" || t == "&&" || t == "||"
		if !ends && t != "|" {
			words = append(words, strings.NewReplacer(`"`, "", "'", "").Replace(t))
			continue
		}
		if words != nil {
			pipeline, words = append(pipeline, words), nil
		}
		if ends && pipeline != nil {
			all, pipeline = append(all, pipeline), nil
		}
	}
	return all
}
