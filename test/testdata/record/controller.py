"""An os-ken application for the tests of med record --proxy.

It works in its current folder. Each time that a file named round-N appears, it sends every switch a
seeded batch of changes, awaits the barriers, and writes done-N. It writes what it did not ask for
to the file surprises.
"""
import os
import random

from os_ken.base import app_manager
from os_ken.controller import ofp_event
from os_ken.controller.handler import MAIN_DISPATCHER, set_ev_cls
from os_ken.lib import hub
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

SWITCHES = 2


def apply(*actions):
    return [parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, actions)]


class Controller(app_manager.OSKenApp):
    OFP_VERSIONS = [ofp.OFP_VERSION]

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.switches = {}
        self.barriers = hub.Queue()
        hub.spawn(self.rounds)

    @set_ev_cls(ofp_event.EventOFPStateChange, MAIN_DISPATCHER)
    def connected(self, ev):
        switch = self.switches[ev.datapath.id] = ev.datapath
        to_controller = parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER)
        switch.send_msg(parser.OFPFlowMod(switch, priority=0, instructions=apply(to_controller)))

    @set_ev_cls(ofp_event.EventOFPBarrierReply, MAIN_DISPATCHER)
    def barrier(self, ev):
        self.barriers.put(ev)

    @set_ev_cls([ofp_event.EventOFPFlowStatsReply, ofp_event.EventOFPGroupDescStatsReply,
                 ofp_event.EventOFPMeterConfigStatsReply, ofp_event.EventOFPDescStatsReply,
                 ofp_event.EventOFPPortDescStatsReply, ofp_event.EventOFPExperimenter,
                 ofp_event.EventOFPPacketIn], MAIN_DISPATCHER)
    def surprise(self, ev):
        with open("surprises", "a") as file:
            print(ev.msg, file=file)

    def rounds(self):
        for number in range(1, 100):
            while len(self.switches) < SWITCHES or not os.path.exists(f"round-{number}"):
                hub.sleep(0.01)
            for switch in self.switches.values():
                self.change(switch, number, random.Random(number * 100 + switch.id))
                switch.send_msg(parser.OFPBarrierRequest(switch))
                self.barriers.get()
            open(f"done-{number}", "w").close()

    def change(self, switch, number, dice):
        bucket = parser.OFPBucket(actions=[parser.OFPActionOutput(1)])
        switch.send_msg(parser.OFPGroupMod(switch, ofp.OFPGC_ADD, ofp.OFPGT_ALL, number, [bucket]))
        for _ in range(300):
            # The next round's group does not exist yet, so the switch refuses rules that use it.
            action = dice.choice([parser.OFPActionOutput(dice.randint(1, 4)),
                                  parser.OFPActionGroup(number + dice.randint(0, 1))])
            command = dice.choice([ofp.OFPFC_ADD] * 4 + [ofp.OFPFC_MODIFY, ofp.OFPFC_DELETE_STRICT])
            match = parser.OFPMatch(eth_type=0x0800, ipv4_dst=f"198.51.100.{dice.randint(1, 99)}")
            switch.send_msg(parser.OFPFlowMod(
                switch, table_id=dice.randint(0, 1), command=command, priority=dice.randint(1, 2), match=match,
                out_port=ofp.OFPP_ANY, out_group=ofp.OFPG_ANY, instructions=apply(action)))
        if number > 1:
            switch.send_msg(parser.OFPGroupMod(switch, ofp.OFPGC_DELETE, ofp.OFPGT_ALL, number - 1))
