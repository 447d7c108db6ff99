// The answers of the server, as api.go writes them. Times are RFC 3339.

/**
 * @typedef {{ text: string, event: number, uncertain?: string, logical?: string }} Rule
 * @typedef {{ event: number, node: string, xid: number, time: string, text: string }} Message
 * @typedef {{ event: number, time: string, node: string, kind: string, text: string, refused?: string }} LogEntry
 * @typedef {{ node: string, packet: string, at: string, order?: string }} Witness
 */

/**
 * @typedef {object} Finding
 * @property {string} key
 * @property {string} kind
 * @property {string} from
 * @property {string | null} until
 * @property {string[]} nodes
 * @property {string} harm
 * @property {string[]} harms
 * @property {{ from: string[], to: string[], services: string[] }[] | null} impact
 * @property {string} [hurt_until]
 * @property {{ event: number, node: string, text: string, origin?: string } | null} ended_by
 * @property {boolean} expiry
 * @property {string} [match]
 * @property {string[]} packets
 * @property {number} destination_count
 * @property {string} reason
 * @property {(Rule & { node: string })[]} rules
 * @property {Witness} witness
 * @property {{ event: number, node: string, xid: number, text: string, replaced?: string, origin?: string }} cause
 * @property {number} [folded]
 * @property {Message[]} [order] This and the rest are a race's.
 * @property {Message[]} [concurrent]
 * @property {LogEntry[]} [barriers]
 * @property {string} [fix]
 */

/**
 * @typedef {object} Verdict
 * @property {"waiting" | "running" | "following" | "done" | "failed"} state
 * @property {string} [error]
 * @property {number} progress
 * @property {Finding[]} findings
 * @property {number} omitted
 * @property {string[]} notes
 */

/**
 * @typedef {object} Outline
 * @property {string} name
 * @property {string} start
 * @property {string} end
 * @property {number} first
 * @property {number} last
 * @property {number} cut
 * @property {string[]} warnings
 * @property {string[]} remarks
 * @property {{ state: string, quiet?: string, error?: string, machines?: { name: string, down?: string }[] }} recorder
 * @property {boolean} live
 * @property {string} [stalled]
 * @property {number} map The version of the drawing.
 * @property {{ time: string, node: string, reason: string, harmless: boolean }[]} gaps
 * @property {{ from: string, until: string | null, node: string, text: string }[]} faults
 * @property {Verdict} findings
 * @property {Verdict} races
 */

/**
 * @typedef {object} Drawing
 * @property {number} version
 * @property {number} width
 * @property {number} height
 * @property {string} links SVG
 * @property {string} nodes SVG
 * @property {string[]} node_names
 * @property {string[]} host_names
 * @property {number} link_count
 * @property {Drawing} [logical]
 */

/**
 * @typedef {{ after: number, text: string }} Remark
 * @typedef {{ node: string, in_port: string, out_port: string | null, rules: Rule[], remarks?: Remark[] }} Hop
 * @typedef {{ kind: string, text: string, sets?: string[] }} Step
 * @typedef {{ outcome: string, reason: string, packet: string, hops: Hop[], logical?: Step[] }} Path
 * @typedef {Rule & { node: string, section: string, mark?: string, wins?: string }} Row
 * @typedef {{ at: string, time: string, old?: string, new?: string }} RowChange
 */

/**
 * @typedef {object} Tables
 * @property {string} node
 * @property {string} [unknown]
 * @property {number} total
 * @property {number} found
 * @property {number} offset
 * @property {Row[]} rows
 * @property {RowChange[]} recent
 * @property {number} recent_count
 */

/**
 * @typedef {object} Condition
 * @property {string[] | null} absent
 * @property {Record<string, string>} unknown
 * @property {string[] | null} dead
 * @property {{ at: string, share: number, effect: string }[] | null} impaired
 */

/**
 * @typedef {object} Moment
 * @property {string} at
 * @property {string} time
 * @property {LogEntry | null} event
 * @property {Condition} condition
 * @property {string} [refused]
 * @property {string} [outside]
 * @property {string[] | null} hurt
 * @property {boolean} reordered
 * @property {Marks} marks
 * @property {{ node: string, packet: string, at: string, paths: Path[], notes: string[] | null }} [trace]
 * @property {number} path_count
 * @property {string} [trace_error]
 * @property {Tables} [tables]
 * @property {string} [tables_error]
 */

/**
 * @typedef {{ left: number, top: number, right: number, bottom: number }} Region
 * @typedef {object} Marks
 * @property {string} under SVG
 * @property {string} over SVG
 * @property {Region | null} focus
 * @property {{ sample: string, meaning: string }[] | null} legend
 * @property {boolean} logical
 */

/**
 * @typedef {{ result: string, services: string[], text: string }} Access
 * @typedef {Access & { before?: Access, from: string, to: string }} Cell
 * @typedef {{ names: string[], label: string }} Group
 * @typedef {object} Matrix
 * @property {string} [error]
 * @property {Group[]} rows
 * @property {Group[]} columns
 * @property {Cell[][]} cells
 * @property {number} omitted
 * @property {string[] | null} notes
 * @property {string} [since]
 */

/**
 * @typedef {object} Connection
 * @property {string} [error]
 * @property {string} headline
 * @property {string} result
 * @property {string} reason
 * @property {Rule & { node: string }} [rule]
 * @property {Rule & { node: string, why: string }} [instead]
 * @property {string} node
 * @property {string} [packet]
 * @property {Path[]} forward
 * @property {Path[]} reply
 * @property {string[] | null} notes
 * @property {Marks} marks
 */

export {};
