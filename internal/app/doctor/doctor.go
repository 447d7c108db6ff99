// Package doctor finds out which of MED's commands a machine lets this user run. It changes nothing.
package doctor

import "strings"

// A Check says whether something is there, or works.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	// Fix says how to get what is missing.
	Fix string `json:"fix,omitempty"`
}

// A Report has the machine's features, and the commands that follow from them.
type Report struct {
	Checks   []Check `json:"checks"`
	Commands []Check `json:"commands"`
}

// The uses of MED, as the report names them.
const (
	useReading = "reading"
	useProxy   = "record --proxy, --routes"
	useOVS     = "record --ovs"
	useSamples = "record --netns, --sample"
	useLab     = "emulate, replay, --live, --confirm"
	useFaults  = "frack"

	useController = "rehearse --controller"
	useFRR        = "rehearse --frr"
	useOVN        = "rehearse of OVN"
)

var reading = Check{Name: useReading, OK: true, Detail: "check, trace, races, diff, import, ui and the like"}

// use returns the verdict on some commands, given all that they need.
func use(name string, needs ...Check) Check {
	var lacking []string
	for _, need := range needs {
		if !need.OK {
			lacking = append(lacking, need.Name)
		}
	}
	if lacking != nil {
		return Check{Name: name, Detail: "needs " + strings.Join(lacking, ", ")}
	}
	return Check{Name: name, OK: true, Detail: "ready"}
}

// outcome returns the check that an attempt amounts to.
func outcome(name string, err error, detail, fix string) Check {
	if err != nil {
		return Check{Name: name, Detail: err.Error(), Fix: fix}
	}
	return Check{Name: name, OK: true, Detail: detail}
}
