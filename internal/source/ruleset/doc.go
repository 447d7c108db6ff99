// Package ruleset lists the firewall of a network namespace, and notices when it changes. On systems
// other than Linux it is empty.
//
// Rules are kept in the syntax of the tools that wrote them, which only those tools can print. So the
// kernel is asked by netlink what there is, and a tool is run only if it has something to list.
package ruleset
