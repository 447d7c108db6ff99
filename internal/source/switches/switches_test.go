package switches

import (
	"testing"

	"github.com/med/med/network"
)

func TestRosterNames(t *testing.T) {
	r := NewRoster([]network.Node{{Name: "old", DatapathID: "09"}}, 40)
	join := func(datapath, localPort, host, want string) func() {
		t.Helper()
		name, leave := r.Join(datapath, localPort, host)
		if name != want {
			t.Errorf("datapath %s is named %s, want %s", datapath, name, want)
		}
		return leave
	}
	leave := join("01", "br0", "one", "br0")
	join("01", "", "one", "br0")() // its auxiliary connection
	join("02", "br0", "two", "02")
	join("03", "br0", "one", "03") // another switch behind the same address
	join("04", "", "four", "04")
	leave()
	join("05", "br0", "five", "05")
	join("06", "br0", "one", "br0") // the first again, with a new datapath id
	join("07", "old", "seven", "07")
	join("09", "renamed", "nine", "old")
	if conn := r.NewConn(); conn <= 40 {
		t.Errorf("connection %d may be in the trace already", conn)
	}
}
