package payload

import (
	"encoding/json"
	"reflect"
	"testing"
)

func FuzzScanSample(f *testing.F) {
	for _, s := range []Sample{
		{InPort: "eth0", Rate: 10, Length: 60, Frame: []byte("frame"), Labels: []uint32{1, 1<<32 - 1}, Filtered: true},
		{OutPorts: []string{"2"}, Rate: 1, Frame: []byte{}, Leaving: true},
	} {
		data, _ := json.Marshal(s)
		if _, ok := ScanSample(data); !ok {
			f.Errorf("%s is not scanned", data)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want Sample
		if got, ok := ScanSample(data); ok && json.Unmarshal(data, &want) == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("%s is read as %+v", data, got)
		}
	})
}
