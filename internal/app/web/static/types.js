// The answers of the server, as api.go writes them. Times are RFC 3339.

/**
 * @typedef {{ text: string, event: number, uncertain?: string }} Rule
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
 * @property {string[]} destinations
 * @property {number} destination_count
 * @property {string} reason
 * @property {(Rule & { node: string })[]} rules
 * @property {Witness} witness
 * @property {{ event: number, node: string, xid: number, text: string, replaced?: string }} cause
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
 */

/**
 * @typedef {{ after: number, text: string }} Remark
 * @typedef {{ node: string, in_port: string, out_port: string | null, rules: Rule[], remarks?: Remark[] }} Hop
 * @typedef {{ outcome: string, reason: string, packet: string, hops: Hop[] }} Path
 * @typedef {{ section: string, text: string, event?: number, uncertain?: string, mark?: string }} Row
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
 * @property {{ under: string, over: string }} marks SVG
 * @property {{ paths: Path[], notes: string[] | null }} [trace]
 * @property {number} path_count
 * @property {string} [trace_error]
 * @property {Tables} [tables]
 * @property {string} [tables_error]
 */

export {};
