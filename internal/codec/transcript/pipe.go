package transcript

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Selection says which of a command's lines got through its pipes. The zero Selection is all.
type Selection struct {
	// Head and Tail say that lines may be missing after, and before, those that are shown.
	Head, Tail bool
	// Patterns holds, for each grep, what a line had to contain.
	Patterns []*regexp.Regexp
	// Other says that lines were picked in some other way.
	Other bool
}

// All reports whether every line got through.
func (s Selection) All() bool { return !s.Head && !s.Tail && !s.Other && s.Patterns == nil }

var (
	// keepers pass on every line. Sorting is not among them where head or tail follows.
	keepers = []string{"cat", "less", "more", "tee", "sort", "uniq", "column", "cut", "tr", "nl", "jq", "python", "python3", "ovs-ofctl", "strings"}
	// headerPattern is what people remove with grep -v, and lose no flow by.
	headerPattern = regexp.MustCompile(`^\^?(NXST|OFPST)\w*$|^reply$|^xid$`)
	lineCount     = regexp.MustCompile(`^-?n?(\d+)$`)
)

// Selection works out what the pipes let through of an output that has so many lines left.
func (c *Command) Selection(lines int) (s Selection) {
	for i, words := range c.Pipes {
		switch program, args := path.Base(words[0]), words[1:]; {
		case program == "head" || program == "tail":
			if i < len(c.Pipes)-1 || lines >= limitOf(args) {
				s.Head, s.Tail = s.Head || program == "head", s.Tail || program == "tail"
			}
		case program == "grep" || program == "egrep":
			s.grep(args)
		case program == "sed" && len(args) > 0 && strings.HasPrefix(args[len(args)-1], "s") && !slices.Contains(args, "-n"):
		case !slices.Contains(keepers, program) || program == "jq" && !slices.Equal(args, []string{"."}) && len(args) > 0:
			s.Other = true
		}
	}
	return s
}

// limitOf returns how many lines head or tail lets through, or 0 if that is not plain.
func limitOf(args []string) int {
	if len(args) == 0 {
		return 10
	}
	m := lineCount.FindStringSubmatch(strings.Join(args, ""))
	if m == nil {
		return 0
	}
	limit, _ := strconv.Atoi(m[1]) // 0 is the careful answer
	return limit
}

func (s *Selection) grep(args []string) {
	patterns := slices.DeleteFunc(slices.Clone(args), func(arg string) bool {
		return slices.Contains([]string{"-E", "-e", "-i", "-n", "-a", "--"}, arg) || strings.HasPrefix(arg, "--col")
	})
	if len(patterns) == 2 && patterns[0] == "-v" && headerPattern.MatchString(patterns[1]) {
		return
	}
	if len(patterns) == 1 {
		if pattern, err := regexp.Compile(strings.ReplaceAll(patterns[0], `\|`, "|")); err == nil {
			s.Patterns = append(s.Patterns, pattern)
			return
		}
	}
	s.Other = true
}
