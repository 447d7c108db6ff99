package dumps

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/med/med/internal/codec/textfile"
)

// readSosreport finds the dumps among the outputs of sos's plugins for networking, firewalls and Open vSwitch.
func (f *folder) readSosreport(root string) error {
	f.tolerant = true
	for _, plugin := range []string{"networking", "openvswitch", "firewall_tables", "kernel", "ipvs"} {
		err := filepath.WalkDir(filepath.Join(root, sosCommands, plugin), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			if d := byName(path); d.kind != unknown {
				if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
					f.add(d, info)
				} else {
					f.warnf("%s: ignored: it is not a file that can be read", path)
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, line := range sosLines(root, "hostname", "sos_commands/host/hostname", "etc/hostname") {
		if f.manifest.Machine == "" && !strings.ContainsAny(line, " /") {
			f.manifest.Machine = line
		}
	}
	// The folder's name is the better one if the user chose it.
	f.manifest.Named = f.manifest.Machine != "" && strings.HasPrefix(filepath.Base(root), "sosreport-")
	f.manifest.Time = sosTime(sosLines(root, "sos_commands/date/date_--utc", "date", "sos_commands/date/date", "sos_commands/systemd/timedatectl"))
	return nil
}

// sosLines returns the lines of those of the files that a sosreport has. Which it has depends on
// the release of sos.
func sosLines(root string, names ...string) []string {
	report, err := os.OpenRoot(root) // its symbolic links may point at this machine's own files
	if err != nil {
		return nil
	}
	defer func() { _ = report.Close() }()
	var lines []string
	for _, name := range names {
		if info, err := report.Stat(name); err != nil || !info.Mode().IsRegular() {
			continue
		}
		text, _ := textfile.Read(filepath.Join(root, name)) // an unreadable one says nothing
		for _, line := range text.Lines {
			lines = append(lines, strings.TrimSpace(line.Text))
		}
	}
	return lines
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
