package debugger

import (
	"context"

	"github.com/med/med/internal/state/playback"
	"github.com/med/med/internal/verdict/diff"
	"github.com/med/med/internal/verdict/failure"
	"github.com/med/med/internal/verdict/tables"
	"github.com/med/med/replay"
)

// Diff returns the rules that differ between two states, which may be of different recordings, and
// the packets whose outcome, exit port or final header does. Nodes are paired by name.
func Diff(ctx context.Context, before, after *replay.State) (Difference, error) {
	return diff.States(ctx, (*playback.State)(before), (*playback.State)(after))
}

// A Difference is what sets two states apart.
type Difference = diff.Difference

// A RuleChange is a flow, group, route, port or link that differs. Before is empty for an addition,
// and After for a removal.
type RuleChange = diff.RuleChange

// A FateChange is some packets that met one fate and now meet another.
type FateChange = diff.FateChange

// CheckTables compares what each switch was told with the dumps within a recording, and the ports
// that sampled packets left by with those of the model. It reads up to a moment; zero is the end.
func CheckTables(ctx context.Context, recording *replay.Recording, until replay.Moment, options TableOptions) (TableReport, error) {
	return tables.Recording(ctx, recordingOf(recording), playback.Moment(until), options)
}

// CompareTables compares what the switches of one state were told with what those of another hold. It
// pairs switches by datapath id, or else by name, and takes links and ports from told.
func CompareTables(ctx context.Context, told, held *replay.State, options TableOptions) (TableReport, error) {
	return tables.Compare(ctx, (*playback.State)(told), (*playback.State)(held), options)
}

// TableOptions say what the table checker leaves out. Each may be left zero.
type TableOptions = tables.Options

// A TableReport says where switches do not hold, or do not do, what they were told.
type TableReport = tables.TableReport

// A LostSpare is a connection that still works, but by fewer ways.
type LostSpare = failure.LostSpare

// A TableDifference is a flow, a group or a meter that a switch does not hold as it was told.
type TableDifference = tables.TableDifference

// A Misforwarding is sampled packets that left a switch by other ports than its rules say.
type Misforwarding = tables.Misforwarding
