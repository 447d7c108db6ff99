package playback

import (
	"testing"
	"time"
)

// A time that was read is read the same again, once written in full.
func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-01-02T23:59:00.5+01:00", "2026-01-02 23:59", "15:20:17.3", "+12.5s", "end-30s", "start", "@1", "@99"} {
		f.Add(seed)
	}
	recording := newScript("s1", "s2").open(f)
	f.Fuzz(func(t *testing.T, text string) {
		at, err := recording.ParseTime(text)
		if year := at.Time.UTC().Year(); err != nil || year < 0 || year > 9999 {
			return
		}
		if again, err := recording.ParseTime(at.Time.UTC().Format(time.RFC3339Nano)); err != nil || !again.Time.Equal(at.Time) {
			t.Errorf("%q is %v, and then %v: %v", text, at.Time, again.Time, err)
		}
	})
}
