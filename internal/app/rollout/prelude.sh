#!/bin/sh
# A change to a network, in rounds that MED has found safe in every order.
#
#   sh SCRIPT          checks that the network is as the plan assumed, and makes the change
#   sh SCRIPT check    only checks
#   sh SCRIPT undo     checks that the network is as the change left it, and goes back
#
# If a command fails, or on Ctrl-C, it takes back what it has done.
# Exit status: 0 done, 1 the network is not as assumed and nothing was changed, 2 it failed part-way.
#
#   PAUSE   the seconds to wait between two rounds (1)
#   SSH     the command that reaches another machine (ssh)
set -u
LC_ALL=C
PATH=$PATH:/usr/sbin:/sbin
versions=--protocols=OpenFlow10,OpenFlow11,OpenFlow12,OpenFlow13,OpenFlow14,OpenFlow15

say() { printf '%s\n' "$*" >&2; }

quote() {
	for word; do printf "'%s' " "$(printf '%s' "$word" | sed "s/'/'\\\\''/g")"; done
}

# at NODE MACHINE NAME chooses where the next commands act. NAME is a bridge or a network namespace.
at() {
	node=$1 machine=$2 name=$3
	if [ -n "${MED_LAB:-}" ]; then machine='' name=$(printf '%s' "$node" | tr / -); fi
}

# Change there() if your machines are reached in another way.
there() {
	if [ -z "$machine" ] || [ "$machine" = "$(hostname)" ]; then
		"$@"
	else
		${SSH:-ssh} -- "$machine" "$(quote "$@")"
	fi
}

ofctl() {
	command=$1
	shift
	there ovs-ofctl "$versions" --no-names -- "$command" "$name" "$@"
}

router() {
	if [ -n "${MED_LAB:-}" ]; then
		med exec "$node" ip "$@"
	elif [ -n "$name" ]; then
		there ip -n "$name" "$@"
	elif [ "$machine" = "$node" ] && [ -e "/run/netns/$node" ]; then
		ip -n "$node" "$@"
	else
		there ip "$@"
	fi </dev/null
}

# send COMMAND LINE... gives ovs-ofctl the lines as its file.
send() {
	verb=$1
	shift
	printf '%s\n' "$@" | ofctl "$verb" -
}

# The checks take what is expected on their standard input.
drifted=''
differs() {
	drifted=yes
	say "$node: its $1 are not as the plan assumed (- expected, + found):"
	printf '%s\n' "$2" | head -n 20 >&2
}

same() {
	expected=$(sort) found=$(printf '%s\n' "$2" | sort)
	[ "$expected" = "$found" ] ||
		differs "$1" "$(printf '%s\n' "$expected" '' "$found" | awk '
			$0 == "" { past = 1; next }
			{ count[$0] += past ? 1 : -1 }
			END { for (line in count) if (count[line]) print (count[line] > 0 ? "+" : "-") line }')"
}

flows() {
	found=$(there ovs-ofctl "$versions" --no-names -- diff-flows /dev/stdin "$name" 2>&1) || differs flows "$found"
}

groups() {
	plain='s/^ *\(ADD \)*//; s/bucket_id:[0-9]*,//g; /^group_id=/p'
	wanted=$(while IFS= read -r group; do there ovs-ofctl -O OpenFlow15 parse-group "$group" </dev/null; done | sed -n "$plain")
	same groups "$(ofctl dump-groups </dev/null | sed -n "$plain")" <<END
$wanted
END
}

# ports NUMBER...
ports() {
	same ports "$(ofctl dump-ports-desc </dev/null | awk -v asked=" $* " '
		/^ [0-9A-Z]+\(/ { port = $1; sub(/\(.*/, "", port); if (index(asked, " " port " ")) state[port] = "up" }
		/PORT_DOWN|LINK_DOWN/ && port in state { state[port] = "down" }
		END { for (port in state) print port, state[port] }')"
}

# links NAME...
links() {
	same links "$(for link; do
		if router -o link show dev "$link" | grep -q LOWER_UP; then state=up; else state=down; fi
		printf '%s %s\n' "$link" $state
	done)"
}

# routes FAMILY TABLE leaves out those that the kernel makes from addresses.
routes() {
	same "routes in table $2" "$(router -N -o "$1" route show table "$2" 2>/dev/null | awk '
		/ proto (2|kernel) / { next }
		{
			typed = $1 ~ /^[0-9]+$/; line = typed ? $2 " type " $1 : $1; metric = 0
			for (i = 2; i < NF; i++) {
				if ($i == "metric") metric = $(i + 1)
				if ($i == "via" && !typed) line = line " via " ($(i + 1) ~ /^inet/ ? $(i + 2) : $(i + 1))
				if ($i == "dev" && !typed) line = line " dev " $(i + 1)
			}
			print line " metric " metric
		}')"
}

# rules FAMILY
rules() {
	same rules "$(router "$1" rule show | awk '{
		line = $1
		for (i = 2; i < NF; i++) if ($i ~ /^(from|to|iif)$/ && $(i + 1) != "all") line = line " " $i " " $(i + 1)
		print line
	}')"
}

# go_back undoes the moves that were made, the last first.
go_back() {
	trap '' INT TERM HUP
	while [ "$made" -gt 0 ]; do
		"undo_$made" || { say "Move $made could not be undone. It and the moves before it still stand." && exit 2; }
		made=$((made - 1))
		case " $ends " in *" $made "*) sleep "${PAUSE:-1}" ;; esac
	done
}

give_up() {
	say "$1; going back."
	go_back
	as_before
	[ -n "$drifted" ] || say "The network is as it was."
	exit 2
}

go_on() {
	# A signal is only noted, so that it is known which moves were made.
	trap 'stopped=yes' INT TERM HUP
	made=0 stopped='' round=0
	for end in $ends; do
		[ $made -eq 0 ] || sleep "${PAUSE:-1}"
		round=$((round + 1))
		say "Round $round: moves $((made + 1)) to $end."
		while [ $made -lt "$end" ]; do
			[ -z "$stopped" ] || give_up Interrupted
			(trap '' INT TERM HUP && "move_$((made + 1))") || give_up "Move $((made + 1)) failed"
			made=$((made + 1))
		done
	done
}

require() {
	unchanged
	"$1"
	[ -z "$drifted" ] || { say "Nothing was changed. Take a new snapshot, and plan again." && exit 1; }
}

confirm() {
	"$1"
	[ -z "$drifted" ] || { say "Every command was taken, but the network is not as planned." && exit 2; }
	say "$2"
}

main() {
	case ${1:-apply} in
	check) require as_before && say "The network is as the plan assumed." ;;
	apply) require as_before && go_on && confirm as_after "The change is made." ;;
	undo) require as_after && made=${ends##* } && go_back && confirm as_before "The change is undone." ;;
	*) say "usage: sh $0 [check | undo]" && exit 2 ;;
	esac
}
