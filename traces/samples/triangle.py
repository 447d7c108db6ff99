"""An os-ken controller for triangle.med. With BUG=1 it reroutes into a loop when s1's port 2 goes down.

With BUG=2 it does that only if s2's port 3 has gone down at some earlier time.
"""
import os

from os_ken.base import app_manager
from os_ken.controller import handler, ofp_event
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

BUG = os.environ.get("BUG")
# The port from one switch to another, and to its own host.
PORT = {1: {1: 1, 2: 2, 3: 3}, 2: {1: 2, 2: 1, 3: 3}, 3: {1: 2, 2: 3, 3: 1}}


class Triangle(app_manager.OSKenApp):
    OFP_VERSIONS = [ofp.OFP_VERSION]
    switches, down, primed = {}, set(), BUG == "1"

    def route(self):
        for number, switch in self.switches.items():
            for host, port in PORT[number].items():
                if frozenset((number, host)) in self.down:
                    port = PORT[number][6 - number - host]
                if self.primed and frozenset((1, 2)) in self.down and (number, host) == (3, 2):
                    port = PORT[3][1]
                output = parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, [parser.OFPActionOutput(port)])
                match = parser.OFPMatch(eth_type=0x800, ipv4_dst=f"192.0.2.{host}")
                switch.send_msg(parser.OFPFlowMod(switch, priority=100, match=match, instructions=[output]))

    @handler.set_ev_cls(ofp_event.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def connected(self, event):
        self.switches[event.msg.datapath.id] = event.msg.datapath
        self.route()

    @handler.set_ev_cls(ofp_event.EventOFPPortStatus, handler.MAIN_DISPATCHER)
    def port_changed(self, event):
        number, port = event.msg.datapath.id, event.msg.desc
        link = frozenset([number] + [peer for peer, out in PORT[number].items() if out == port.port_no])
        if port.state & ofp.OFPPS_LINK_DOWN:
            self.down.add(link)
            self.primed = self.primed or BUG == "2" and link == {2, 3}
        else:
            self.down.discard(link)
        self.route()
