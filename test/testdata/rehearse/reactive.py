"""An os-ken learning switch. With BUG=1 it drops what it should forward."""
import os

from os_ken.base import app_manager
from os_ken.controller import handler, ofp_event
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser


def install(switch, priority, match, *ports):
    outputs = [parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER) for port in ports]
    instructions = [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, outputs)]
    switch.send_msg(parser.OFPFlowMod(switch, priority=priority, match=match, instructions=instructions))


class Learning(app_manager.OSKenApp):
    OFP_VERSIONS = [ofp.OFP_VERSION]

    @handler.set_ev_cls(ofp_event.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def connected(self, event):
        install(event.msg.datapath, 0, parser.OFPMatch(), ofp.OFPP_CONTROLLER)

    @handler.set_ev_cls(ofp_event.EventOFPPacketIn, handler.MAIN_DISPATCHER)
    def packet(self, event):
        message = event.msg
        ports = [] if os.environ.get("BUG") == "1" else [message.match["in_port"]]
        install(message.datapath, 1, parser.OFPMatch(eth_dst=message.data[6:12].hex(":")), *ports)
