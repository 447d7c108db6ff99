"""Brings a network up in Mininet, loads its flows, and takes it down: the peer of "med emulate".

The folder holds topology.json and NODE.flows. Run it in namespaces of its own, with OVS_RUNDIR
naming a private Open vSwitch.
"""
import functools
import json
import subprocess
import sys

from mininet.net import Mininet
from mininet.node import OVSSwitch

folder = sys.argv[1]
with open(f"{folder}/topology.json") as file:
    topology = json.load(file)

Mininet.inited = True  # else it raises the machine's sysctls
net = Mininet(controller=None, switch=functools.partial(OVSSwitch, datapath="user", failMode="secure", batch=True))


def end(text):
    name, port = text.split(":")
    if name not in net:
        net.addSwitch(name, dpid=f"{len(net.switches) + 1:016x}")
    return net[name], int(port)


for a, b in topology["links"]:
    (left, left_port), (right, right_port) = end(a), end(b)
    net.addLink(left, right, left_port, right_port)
for name, host in topology["hosts"].items():
    switch, port = end(host["at"])
    net.addLink(net.addHost(name, ip=host["ip"], mac=host["mac"]), switch, 0, port)
net.start()
for switch in net.switches:
    subprocess.run(["ovs-ofctl", "--bundle", "add-flows", switch.name, f"{folder}/{switch.name}.flows"], check=True)
net.stop()
