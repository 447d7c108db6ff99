package openflow

import (
	"fmt"
	"iter"
	"maps"
	"strings"
	"sync"
)

// Error types that wrap an experimenter's own numbers.
const (
	errorExperimenter = 0xffff
	errorNicira       = 0xb0c2 // before OpenFlow 1.2
)

// An errorRun names errors with consecutive numbers.
type errorRun struct {
	first, last  Version
	experimenter uint32
	kind, code   uint16 // of the first name; from 1.2 on, an experimenter's errors count by kind alone
	prefix       string
	names        string // "-" leaves a number out
}

const (
	requestErrors = "BAD_VERSION BAD_TYPE BAD_STAT BAD_VENDOR BAD_SUBTYPE EPERM BAD_LEN BUFFER_EMPTY BUFFER_UNKNOWN"
	actionErrors  = "BAD_TYPE BAD_LEN BAD_VENDOR BAD_VENDOR_TYPE BAD_OUT_PORT BAD_ARGUMENT EPERM TOO_MANY BAD_QUEUE"
	groupErrors   = "GROUP_EXISTS INVALID_GROUP WEIGHT_UNSUPPORTED OUT_OF_GROUPS OUT_OF_BUCKETS CHAINING_UNSUPPORTED " +
		"WATCH_UNSUPPORTED LOOP UNKNOWN_GROUP CHAINED_GROUP BAD_TYPE BAD_COMMAND BAD_BUCKET BAD_WATCH EPERM UNKNOWN_BUCKET BUCKET_EXISTS"
	bundleErrors = "UNKNOWN EPERM BAD_ID BUNDLE_EXIST BUNDLE_CLOSED OUT_OF_BUNDLES BAD_TYPE BAD_FLAGS MSG_BAD_LEN MSG_BAD_XID " +
		"MSG_UNSUP MSG_CONFLICT MSG_TOO_MANY MSG_FAILED TIMEOUT BUNDLE_IN_PROGRESS"
	tlvErrors   = "BAD_COMMAND BAD_OPT_LEN BAD_FIELD_IDX TABLE_FULL ALREADY_MAPPED DUP_ENTRY"
	queueErrors = "BAD_PORT BAD_QUEUE EPERM"
	asyncErrors = "INVALID UNSUPPORTED EPERM"
)

// errorRuns uses Open vSwitch's names, which stay the same where the specifications changed theirs.
var errorRuns = []errorRun{
	{V10, V15, 0, 0, 0, "OFPHFC_", "INCOMPATIBLE EPERM"},
	{V10, V10, 0, 1, 0, "OFPBRC_", requestErrors},
	{V10, V10, 0, 2, 0, "OFPBAC_", actionErrors},
	{V10, V10, 0, 3, 0, "OFPFMFC_", "TABLE_FULL OVERLAP EPERM BAD_EMERG_TIMEOUT BAD_COMMAND UNSUPPORTED"},
	{V10, V10, 0, 4, 0, "OFPPMFC_", "BAD_PORT BAD_HW_ADDR"},
	{V10, V10, 0, 5, 0, "OFPQOFC_", queueErrors},

	{V11, V15, 0, 1, 0, "OFPBRC_", requestErrors + " BAD_TABLE_ID IS_SECONDARY BAD_PORT BAD_PACKET MULTIPART_BUFFER_OVERFLOW " +
		"MULTIPART_REQUEST_TIMEOUT MULTIPART_REPLY_TIMEOUT MULTIPART_BAD_SCHED PIPELINE_FIELDS_ONLY UNKNOWN"},
	{V11, V15, 0, 2, 0, "OFPBAC_", actionErrors + " BAD_OUT_GROUP MATCH_INCONSISTENT UNSUPPORTED_ORDER BAD_TAG BAD_SET_TYPE " +
		"BAD_SET_LEN BAD_SET_ARGUMENT BAD_SET_MASK BAD_METER"},
	{V11, V15, 0, 3, 0, "OFPBIC_", "UNKNOWN_INST UNSUP_INST BAD_TABLE_ID UNSUP_METADATA UNSUP_METADATA_MASK BAD_EXPERIMENTER " +
		"BAD_EXP_TYPE BAD_LEN EPERM DUP_INST"},
	{V11, V15, 0, 4, 0, "OFPBMC_", "BAD_TYPE BAD_LEN BAD_TAG BAD_DL_ADDR_MASK BAD_NW_ADDR_MASK BAD_WILDCARDS BAD_FIELD BAD_VALUE"},
	{V12, V15, 0, 4, 8, "OFPBMC_", "BAD_MASK BAD_PREREQ DUP_FIELD EPERM"},
	{V11, V15, 0, 5, 0, "OFPFMFC_", "UNKNOWN TABLE_FULL BAD_TABLE_ID OVERLAP EPERM BAD_TIMEOUT BAD_COMMAND BAD_FLAGS CANT_SYNC BAD_PRIORITY IS_SYNC"},
	{V11, V15, 0, 6, 0, "OFPGMFC_", groupErrors},
	{V11, V15, 0, 7, 0, "OFPPMFC_", "BAD_PORT BAD_HW_ADDR BAD_CONFIG BAD_ADVERTISE EPERM"},
	{V11, V15, 0, 8, 0, "OFPTMFC_", "BAD_TABLE BAD_CONFIG EPERM"},
	{V11, V15, 0, 9, 0, "OFPQOFC_", queueErrors},
	{V11, V15, 0, 10, 0, "OFPSCFC_", "BAD_FLAGS BAD_LEN EPERM"},
	{V12, V15, 0, 11, 0, "OFPRRFC_", "STALE UNSUP BAD_ROLE ID_UNSUP ID_IN_USE"},
	{V13, V15, 0, 12, 0, "OFPMMFC_", "UNKNOWN METER_EXISTS INVALID_METER UNKNOWN_METER BAD_COMMAND BAD_FLAGS BAD_RATE BAD_BURST " +
		"BAD_BAND BAD_BAND_VALUE OUT_OF_METERS OUT_OF_BANDS"},
	{V13, V15, 0, 13, 0, "OFPTFFC_", "BAD_TABLE BAD_METADATA - - - EPERM BAD_CAPA BAD_MAX_ENT BAD_FEATURES BAD_COMMAND TOO_MANY"},
	{V13, V13, 0, 13, 2, "OFPBPC_", "BAD_TYPE BAD_LEN BAD_VALUE"},
	{V14, V15, 0, 14, 0, "OFPBPC_", "BAD_TYPE BAD_LEN BAD_VALUE TOO_MANY DUP_TYPE BAD_EXPERIMENTER BAD_EXP_TYPE BAD_EXP_VALUE EPERM"},
	{V14, V15, 0, 15, 0, "OFPACFC_", asyncErrors},
	{V14, V15, 0, 16, 0, "OFPMOFC_", "UNKNOWN MONITOR_EXISTS INVALID_MONITOR UNKNOWN_MONITOR BAD_COMMAND BAD_FLAGS BAD_TABLE_ID BAD_OUT"},
	{V14, V15, 0, 17, 0, "OFPBFC_", bundleErrors + " SCHED_NOT_SUPPORTED SCHED_FUTURE SCHED_PAST"},

	{V13, V13, onf, 2300, 0, "OFPBFC_", bundleErrors},
	{V13, V13, onf, 2370, 0, "OFPACFC_", asyncErrors},
	{V12, V13, onf, 2600, 0, "OFPBIC_", "DUP_INST"},
	{V13, V14, onf, 4250, 0, "OFPBAC_", "BAD_SET_MASK"},

	{V12, V15, nicira, 2, 0, "NXBRC_", "NXM_INVALID NXM_BAD_TYPE MUST_BE_ZERO BAD_REASON"},
	{V12, V13, nicira, 6, 0, "OFPMOFC_", "MONITOR_EXISTS BAD_FLAGS UNKNOWN_MONITOR"},
	{V12, V15, nicira, 11, 0, "NXBAC_", "MUST_BE_ZERO - - - BAD_CONJUNCTION"},
	{V12, V15, nicira, 12, 0, "NXFMFC_", "HARDWARE BAD_TABLE_ID"},
	{V12, V15, nicira, 16, 0, "NXTTMFC_", tlvErrors},
	{V12, V15, nicira, 37, 0, "", "NXFMFC_INVALID_TLV_FIELD NXTTMFC_INVALID_TLV_DEL"},
	{V12, V15, nicira, 42, 0, "", "NXBAC_CT_DATAPATH_SUPPORT NXBMC_CT_DATAPATH_SUPPORT"},

	{V10, V11, nicira, 1, 256, "NXBRC_", "NXM_INVALID NXM_BAD_TYPE"},
	{V10, V11, nicira, 1, 258, "OFPBMC_", "BAD_VALUE BAD_MASK BAD_PREREQ DUP_FIELD BAD_WILDCARDS"},
	{V10, V11, nicira, 1, 512, "", "OFPBRC_BAD_TABLE_ID OFPRRFC_BAD_ROLE OFPBRC_BAD_PORT NXBRC_MUST_BE_ZERO NXBRC_BAD_REASON"},
	{V10, V11, nicira, 1, 517, "OFPMOFC_", "MONITOR_EXISTS BAD_FLAGS UNKNOWN_MONITOR"},
	{V10, V11, nicira, 1, 522, "OFPBAC_", "MATCH_INCONSISTENT BAD_SET_TYPE BAD_SET_LEN BAD_SET_ARGUMENT"},
	{V10, V11, nicira, 1, 527, "NXTTMFC_", tlvErrors},
	{V10, V10, nicira, 2, 9, "OFPBAC_", "BAD_OUT_GROUP"},
	{V10, V10, nicira, 6, 0, "OFPGMFC_", groupErrors},
}

// An errorNumber identifies an error within one version.
type errorNumber struct {
	experimenter uint32
	kind, code   uint16
}

// namedErrors yields the errors that have a name in version v.
func namedErrors(v Version) iter.Seq2[errorNumber, string] {
	return func(yield func(errorNumber, string) bool) {
		for _, run := range errorRuns {
			if v < run.first || v > run.last {
				continue
			}
			number := errorNumber{run.experimenter, run.kind, run.code}
			for name := range strings.FieldsSeq(run.names) {
				if name != "-" && !yield(number, run.prefix+name) {
					return
				}
				if run.experimenter != 0 && v >= V12 {
					number.kind++
				} else {
					number.code++
				}
			}
		}
	}
}

var errorNames = func() (names [V15 + 1]func() map[errorNumber]string) {
	for v := range names {
		names[v] = sync.OnceValue(func() map[errorNumber]string { return maps.Collect(namedErrors(Version(v))) })
	}
	return names
}()

// Error returns the error's name, or else its numbers.
func (e *Error) Error() string {
	switch {
	case e.Name != "":
		return e.Name
	case e.Experimenter != 0:
		return fmt.Sprintf("experimenter 0x%08x type %d code %d", e.Experimenter, e.Type, e.Code)
	}
	return fmt.Sprintf("type %d code %d", e.Type, e.Code)
}

// Request returns the start of the refused message, for the functions that peek at a header, or
// nil if the error quotes none.
func (e *Error) Request() []byte {
	if e.Type == 0 && e.Experimenter == 0 || !VersionOf(e.Data).known() {
		return nil
	}
	return e.Data[:min(len(e.Data), max(HeaderLength, Length(e.Data)))]
}

func (d *decoder) errorBody() *Error {
	e := &Error{Type: d.u16(), Code: d.u16()}
	switch {
	case d.version >= V12 && e.Type == errorExperimenter:
		e.Type, e.Code, e.Experimenter = e.Code, 0, d.u32()
	case d.version < V12 && e.Type == errorNicira:
		e.Experimenter, e.Type, e.Code = d.u32(), d.u16(), d.u16()
	}
	e.Name, e.Data = errorNames[d.version]()[errorNumber{e.Experimenter, e.Type, e.Code}], d.rest()
	return e
}

func (e *encoder) errorBody(body *Error) {
	number := errorNumber{body.Experimenter, body.Type, body.Code}
	if body.Name != "" && errorNames[e.version]()[number] != body.Name {
		number = e.errorNumber(body.Name)
	}
	e.begin(TypeError)
	switch {
	case number.experimenter == 0:
		e.u16(number.kind, number.code)
	case e.version >= V12:
		e.u16(errorExperimenter, number.kind)
		e.u32(number.experimenter)
	default:
		e.u16(errorNicira, 0)
		e.u32(number.experimenter)
		e.u16(number.kind, number.code)
	}
	e.bytes(body.Data)
}

func (e *encoder) errorNumber(name string) errorNumber {
	for number, known := range namedErrors(e.version) {
		if known == name {
			return number
		}
	}
	e.cannot("the error %s", name)
	return errorNumber{}
}
