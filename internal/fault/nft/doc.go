// Package nft keeps nftables tables that die with their process. github.com/google/nftables encodes
// the expressions and reads rules back. It can neither set a table's owner flag nor express fwd, so
// the messages that change a table are written here.
package nft
