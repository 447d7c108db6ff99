package plain

import "testing"

func TestControlCharactersAreSpelledOut(t *testing.T) {
	if got, want := Text("é\x1b[2J\n\u202e\\"), `é\x1b[2J\n\u202e\`; got != want {
		t.Errorf("Text = %q, want %q", got, want)
	}
	if got, want := Lines("a\r\n\tb"), "a\\r\n    b"; got != want {
		t.Errorf("Lines = %q, want %q", got, want)
	}
}
