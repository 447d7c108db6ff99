package dumps

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// readSosreport finds the dumps among the outputs of sos's plugins for networking, firewalls and Open vSwitch.
func (f *folder) readSosreport(root string) error {
	f.tolerant = true
	var pastes []*paste
	for _, plugin := range []string{"networking", "openvswitch", "firewall_tables", "kernel", "ipvs"} {
		err := f.Files.Walk(filepath.Join(root, sosCommands, plugin), func(file string) {
			if byName(file).kind == unknown {
				return
			}
			if info, err := f.Files.Stat(file); err == nil && info.Mode().IsRegular() {
				pastes = append(pastes, newPaste(file, info))
			} else {
				f.warnf("%s: ignored: it is not a file that can be read", file)
			}
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := f.read(pastes); err != nil {
		return err
	}
	for _, line := range f.sosLines(root, sosHostnames) {
		if f.manifest.Machine == "" && !strings.ContainsAny(line, " /") {
			f.manifest.Machine = line
		}
	}
	// The folder's name is the better one if the user chose it.
	f.manifest.Named = f.manifest.Machine != "" && strings.HasPrefix(filepath.Base(root), "sosreport-")
	f.manifest.Time = sosTime(f.sosLines(root, sosDates))
	return nil
}

// Which of these files a sosreport has depends on the release of sos.
var (
	sosHostnames = []string{"hostname", "sos_commands/host/hostname", "etc/hostname"}
	sosDates     = []string{"sos_commands/date/date_--utc", "date", "sos_commands/date/date", "sos_commands/systemd/timedatectl"}
	// sosFolder matches the paths within a sosreport, whatever its own folder is called.
	sosFolder = regexp.MustCompile(`(^|/)(sosreport-[^/]*|sos_(commands|logs|reports|strings)|proc|sys|etc|var|usr|lib|boot|run|dev|root|opt)/`)
)

// Wanted reports whether Read may need the member of an archive. Of a sosreport it needs very few.
func Wanted(member string) bool {
	const deepest = 3
	name := path.Base(member)
	switch {
	case strings.HasPrefix(member, "__MACOSX/"):
		return false
	case !sosFolder.MatchString(member):
		return strings.Count(member, "/") <= deepest
	case databaseName.MatchString(name) || topologyName.MatchString(name):
		return true
	case strings.Contains(member, sosCommands+"/") || strings.Contains(member, "sos_strings/"):
		if byName(name).kind != unknown {
			return true
		}
	case !strings.Contains(member, "sosreport-") && ownName.MatchString(name) && strings.Count(member, "/") <= deepest:
		return true
	}
	return slices.ContainsFunc(slices.Concat(sosHostnames, sosDates), func(own string) bool { return path.Base(own) == name })
}

// sosLines returns the lines of those of the files that a sosreport has.
func (f *folder) sosLines(root string, names []string) (lines []string) {
	for _, name := range names {
		file := filepath.Join(root, name)
		if info, err := f.Files.Stat(file); err != nil || !info.Mode().IsRegular() || f.Files.OnDisk(root) && !staysWithin(root, name) {
			continue
		}
		text, _ := readText(f.Files, file) // an unreadable one says nothing
		for _, line := range text.Lines {
			lines = append(lines, strings.TrimSpace(line.Text))
		}
	}
	return lines
}

// staysWithin reports whether a file can be reached without a link to this machine's own files.
func staysWithin(root, name string) bool {
	file, err := os.OpenInRoot(root, name)
	return err == nil && file.Close() == nil
}

// dateLayouts are those of date and timedatectl in the usual locales. A zone's abbreviation is
// ambiguous, so only UTC and offsets count.
var dateLayouts = []string{
	"Mon Jan 2 15:04:05 UTC 2006", "Mon Jan 2 03:04:05 PM UTC 2006", "Mon Jan 2 15:04:05 -07 2006",
	"Mon 2 Jan 2006 03:04:05 PM UTC", "Mon 2 Jan 15:04:05 UTC 2006", "Mon 2 Jan 2006 15:04:05 UTC",
	"Universal time: Mon 2006-01-02 15:04:05 UTC",
}

func sosTime(lines []string) time.Time {
	for _, line := range lines {
		for _, layout := range dateLayouts {
			if t, err := time.Parse(layout, line); err == nil {
				return t
			}
		}
	}
	return time.Time{}
}
