package samples_test

import (
	"fmt"
	"io/fs"

	"github.com/med/med/traces/samples"
)

// To open a sample, first save it with os.CopyFS.
func Example() {
	fmt.Println(fs.Glob(samples.Files, "*"))
	// Output: [change.txt cloud.med dumps gateway gray.med outage.med reroute.pcap triangle.med triangle.py] <nil>
}
