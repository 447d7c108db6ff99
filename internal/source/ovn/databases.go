// Package ovn turns OVN's northbound and southbound databases into events, from their files or
// from their servers. It only reads: it takes no lock and sends no transaction.
package ovn

import (
	"regexp"
	"slices"
	"strings"

	"github.com/med/med/internal/codec/ovsdb"
	logical "github.com/med/med/internal/state/ovn"
)

// keptTables are those that say how packets are forwarded. The others are never read: SSL,
// Connection and RBAC_Role among them, and any that a later schema adds.
var keptTables = map[string][]string{
	logical.Northbound: {
		"NB_Global", "Logical_Switch", "Logical_Switch_Port", "Logical_Router", "Logical_Router_Port",
		"Logical_Router_Static_Route", "Logical_Router_Policy", "NAT", "ACL", "QoS", "Address_Set", "Port_Group",
		"Load_Balancer", "Load_Balancer_Group", "Gateway_Chassis", "HA_Chassis", "HA_Chassis_Group",
		"Forwarding_Group", "Static_MAC_Binding",
	},
	logical.Southbound: {
		"SB_Global", "Chassis", "Chassis_Private", "Encap", "Datapath_Binding", "Port_Binding", "Logical_Flow",
		"Logical_DP_Group", "Multicast_Group", "Address_Set", "Port_Group", "Load_Balancer", "MAC_Binding",
		"Static_MAC_Binding", "HA_Chassis", "HA_Chassis_Group", "Service_Monitor",
	},
}

func tablesOf(database string) []string { return keptTables[database] }

const secretWords = `psk|secret|passw|token|credential|private|api.?key|auth`

var (
	mapColumns    = []string{"external_ids", "options", "other_config"}
	secretKey     = regexp.MustCompile(`(?i)` + secretWords + `|^(\w+:)?key$`)
	secretComment = regexp.MustCompile(`(?i)(` + secretWords + `|\bkey)[^\s=]*=|-ssl\b|private.key|\s-p\s`)
)

// withoutSecrets leaves out the entries of maps whose keys suggest a secret, and a comment that may
// quote one. It changes none of the rows that it is given.
func withoutSecrets(t ovsdb.Transaction) ovsdb.Transaction {
	if secretComment.MatchString(t.Comment) {
		t.Comment = ""
	}
	t.Changes = slices.Clone(t.Changes)
	for i, c := range t.Changes {
		t.Changes[i].Add, t.Changes[i].Remove = rowWithoutSecrets(c.Add), rowWithoutSecrets(c.Remove)
	}
	return t
}

func rowWithoutSecrets(row ovsdb.Row) ovsdb.Row {
	var secrets ovsdb.Row
	for _, column := range mapColumns {
		for _, entry := range row[column] {
			key, _, _ := strings.Cut(entry, "=")
			if key == "source" || strings.HasPrefix(key, "stage-") || !secretKey.MatchString(key) { // every logical flow has the first two
				continue
			}
			if secrets == nil {
				secrets = ovsdb.Row{}
			}
			secrets[column] = append(secrets[column], entry)
		}
	}
	if secrets != nil {
		row, _ = ovsdb.Compare(secrets, row) // what the row has beside them
	}
	return row
}
