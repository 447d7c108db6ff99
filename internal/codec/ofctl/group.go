package ofctl

import (
	"slices"
	"strings"

	"github.com/med/med/internal/packet/flow"
)

// ParseGroup reads a line of dump-groups or add-groups.
func ParseGroup(text string, names *Names) (flow.Group, error) {
	p := parser{names: names}
	return result(&p, p.group(text))
}

func (p *parser) group(text string) flow.Group { return p.groupMod(flow.Add, text).Group }

var groupKeys = words{"group_id", "type", "selection_method", "selection_method_param", "fields", "command_bucket_id", "bucket"}

func (p *parser) groupMod(command flow.Command, s string) *flow.GroupMod {
	mod := &flow.GroupMod{Command: command, BucketID: flow.BucketAll}
	mod.ID = flow.GroupAll
	given := map[string]bool{}
	for t := (token{}); !given["bucket"] && p.next(&s, &t) && p.err == nil; {
		key := strings.ToLower(t.key)
		given[key] = true
		p.groupOption(mod, key, &t)
	}
	edits := command == flow.InsertBucket || command == flow.RemoveBucket
	switch {
	case command == flow.Delete:
	case !given["group_id"]:
		p.fail(`the group has no "group_id="`)
	case edits && !given["command_bucket_id"]:
		p.fail(`%s needs "command_bucket_id="`, commandWords[command])
	case !edits && !given["type"]:
		p.fail(`the group has no "type=" before its buckets`)
	case p.strict && !edits && mod.Type == flow.GroupTypeIndirect && len(mod.Buckets) != 1:
		p.fail("an indirect group has exactly one bucket")
	}
	return mod
}

func (p *parser) groupOption(mod *flow.GroupMod, key string, t *token) {
	switch key {
	case "group_id":
		mod.ID = p.id(groupIDs, t.value)
	case "type":
		mod.Type = flow.GroupTypeFailover
		if !strings.EqualFold(t.value, "fast_failover") {
			mod.Type = flow.GroupType(p.word(groupTypeWords, t.value, 8))
		}
	case "selection_method":
		mod.SelectionMethod = t.value
	case "selection_method_param":
		mod.SelectionParam = p.uint64(t.value)
	case "fields":
		mod.SelectionFields = append(mod.SelectionFields, p.selectionFields(t.value)...)
	case "command_bucket_id":
		mod.BucketID = p.id(bucketIDs, t.value)
	case "bucket":
		mod.Buckets = p.buckets(mod.Type, t.fromValue)
	default:
		p.unknown(t.key, groupKeys)
		return
	}
	p.blame(nil, key)
}

// selectionFields reads FIELD or FIELD=MASK, any number of times.
func (p *parser) selectionFields(s string) []flow.FieldMask {
	var fields []flow.FieldMask
	for t := (token{}); p.next(&s, &t); {
		f := p.field(t.key)
		mask := whole(f)
		if t.value != "" {
			mask = p.plainValue(f, t.value)
		}
		fields = append(fields, flow.FieldMask{Field: f, Mask: mask})
	}
	return fields
}

func defaultWeight(groupType flow.GroupType) uint16 {
	return choose[uint16](groupType == flow.GroupTypeSelect, 1, 0)
}

// buckets reads all that follows the first "bucket=".
func (p *parser) buckets(groupType flow.GroupType, s string) []flow.Bucket {
	var buckets []flow.Bucket
	for more := true; more && p.err == nil; {
		var bucket flow.Bucket
		bucket, more = p.bucket(groupType, &s)
		buckets = append(buckets, bucket)
	}
	numberBuckets(buckets)
	return buckets
}

// bucket reads up to the end or past the next "bucket=", and reports whether it met that.
func (p *parser) bucket(groupType flow.GroupType, s *string) (b flow.Bucket, more bool) {
	b = flow.Bucket{ID: flow.BucketAll, Weight: defaultWeight(groupType), WatchPort: flow.PortAny, WatchGroup: flow.GroupAny}
	var list actionList
	for t := (token{}); !more && p.next(s, &t) && p.err == nil; {
		switch strings.ToLower(t.key) {
		case "bucket":
			*s, more = t.fromValue, true
		case "actions", "action":
			*s = t.fromValue
		case "bucket_id":
			b.ID = p.uint32(t.value)
		case "weight":
			b.Weight = p.uint16(t.value)
		case "watch_port":
			b.WatchPort = p.port(t.value)
		case "watch_group":
			b.WatchGroup = p.id(groupIDs, t.value)
		default:
			p.addAction(&list, &t)
		}
	}
	b.Actions = list.actions
	return b, more
}

// numberBuckets gives each bucket without an id the lowest free one.
func numberBuckets(buckets []flow.Bucket) {
	taken := map[uint32]bool{}
	for _, b := range buckets {
		taken[b.ID] = true
	}
	next := uint32(0)
	for i := range buckets {
		if buckets[i].ID == flow.BucketAll {
			for taken[next] {
				next++
			}
			buckets[i].ID, taken[next] = next, true
		}
	}
}

// FormatGroup prints a group as add-groups reads it.
func FormatGroup(g *flow.Group) string {
	b := append([]byte("group_id="), groupIDs.name(g.ID)+",type="+groupTypeWords.name(int(g.Type))...)
	if g.SelectionMethod != "" {
		b = append(b, ",selection_method="+g.SelectionMethod...)
	}
	if g.SelectionParam != 0 {
		b = appendDecimal(b, ",selection_method_param=", g.SelectionParam)
	}
	for i, f := range g.SelectionFields {
		b = append(b, choose(i == 0, ",fields(", ",")+f.Field.String()...)
		if mask := f.Mask.And(whole(f.Field)); mask != whole(f.Field) {
			b = appendPlainValue(append(b, '='), f.Field, mask)
		}
	}
	return string(appendBuckets(appendIf(b, len(g.SelectionFields) > 0, ")"), g))
}

// appendPlainValue prints what plainValue reads.
func appendPlainValue(b []byte, f flow.Field, v flow.Value) []byte {
	if format := f.Info().Format; slices.Contains([]flow.Format{flow.MAC, flow.IPv4, flow.IPv6}, format) {
		return appendPlainAddress(b, format, v)
	}
	return appendHex(b, v)
}

func appendBuckets(b []byte, g *flow.Group) []byte {
	ownIDs := false
	for i, bucket := range g.Buckets {
		ownIDs = ownIDs || bucket.ID != uint32(i)
	}
	for _, bucket := range g.Buckets {
		if b = append(b, ",bucket="...); ownIDs {
			b = append(appendDecimal(b, "bucket_id:", bucket.ID), ',')
		}
		if bucket.Weight != defaultWeight(g.Type) {
			b = append(appendDecimal(b, "weight:", bucket.Weight), ',')
		}
		if bucket.WatchPort != flow.PortAny {
			b = append(appendPort(append(b, "watch_port:"...), bucket.WatchPort), ',')
		}
		if bucket.WatchGroup != flow.GroupAny {
			b = append(appendDecimal(b, "watch_group:", bucket.WatchGroup), ',')
		}
		b = appendActions(append(b, "actions="...), bucket.Actions)
	}
	return b
}
