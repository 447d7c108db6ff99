package monitor_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/med/med/monitor"
	"github.com/med/med/traces"
)

// Two dumps of one switch, each with its date, become a timeline.
func ExampleOpen() {
	folder, err := os.MkdirTemp("", "dumps")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "s1.flows")
	if err := os.WriteFile(path, []byte("priority=1,ip actions=output:2\n"), 0o600); err != nil {
		log.Panic(err)
	}

	noon := time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)
	saved, err := monitor.Open(context.Background(), nil,
		monitor.Input{Path: path, At: noon.Add(time.Hour)}, monitor.Input{Path: path, At: noon})
	if err != nil {
		log.Panic(err)
	}
	defer saved.Close()
	for event, err := range saved.Events(0) {
		if err != nil {
			log.Panic(err)
		}
		if event.Kind == traces.SwitchDump {
			fmt.Println(event.Time.UTC().Format(time.TimeOnly), event.Node)
		}
	}
	// Output:
	// 12:00:00 s1
	// 13:00:00 s1
}
