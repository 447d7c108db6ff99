package test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

// The page itself is tested in a browser, in internal/app/web.
func TestUIServesUntilInterrupted(t *testing.T) {
	cmd := medCommand(t, "ui", "../traces/samples/reroute.pcap", "--listen", "0")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	address, _ := bufio.NewReader(out).ReadString('\n')
	if !strings.HasPrefix(address, "http://127.0.0.1:") {
		t.Fatalf("it printed %q, want an address on loopback", address)
	}
	response, err := http.Get(strings.TrimSpace(address))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if page, _ := io.ReadAll(response.Body); !strings.Contains(string(page), `src="main.js"`) {
		t.Errorf("status %s, and not the page:\n%s", response.Status, page)
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err != nil {
		t.Errorf("after an interrupt: %v", err)
	}
}
