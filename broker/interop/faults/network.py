"""Hosts in network namespaces of their own, on one bridge, and the rules that part them."""

import os
import subprocess
from pathlib import Path

from brokers import eventually

BRIDGE = "faults"
EMPTY_FIREWALL = """
flush ruleset
add table ip faults
add chain ip faults input { type filter hook input priority 0; }
"""


def namespace_of(process):
    return os.readlink(f"/proc/{process}/ns/net")


class Host:
    """An address, and the namespace that has it."""

    def __init__(self, address, enter=()):
        self.address, self.enter, self.drops = address, enter, False

    def run(self, *command, input=None):
        subprocess.run([*self.enter, *command], input=input, text=True, check=True)

    def launch(self, *command, log: Path, **options):
        """The process is killed when the calling thread ends, so call this from the main thread."""
        with log.open("a") as output:
            command = [*self.enter, "setpriv", "--pdeathsig", "KILL", *map(str, command)]
            return subprocess.Popen(command, stdout=output, stderr=output, **options)

    def drop_from(self, senders, match=""):
        """Packets are dropped where they arrive, so their sender gets no error."""
        addresses = ", ".join(sender.address for sender in senders)
        rule = f"add rule ip faults input ip saddr {{ {addresses} }} {match} drop\n"
        self.run("nft", "--file", "-", input=rule if self.drops else EMPTY_FIREWALL + rule)
        self.drops = True

    def drop_nothing(self):
        if self.drops:
            self.run("nft", "--file", "-", input=EMPTY_FIREWALL)
            self.drops = False


class Network:
    """The clients run in this process's namespace, which has the bridge."""

    def __init__(self):
        self.clients = Host("10.77.0.1")
        self.hosts, self.holders = [self.clients], []
        self.clients.run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:02", "type", "bridge")
        self.clients.run("ip", "address", "add", f"{self.clients.address}/24", "dev", BRIDGE)
        self.clients.run("ip", "link", "set", BRIDGE, "up")

    def add_host(self, number):
        # This process holds the namespace while a node is dead, and ends when we do.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self.holders.append(holder)
        eventually(lambda: namespace_of(holder.pid) != namespace_of("self"))
        host = Host(f"10.77.0.{number}", ["nsenter", "--net", "--target", str(holder.pid)])
        cable, far_end = f"host{number}", ["peer", "name", "eth0", "netns", str(holder.pid)]
        self.clients.run("ip", "link", "add", "name", cable, "type", "veth", *far_end)
        self.clients.run("ip", "link", "set", cable, "master", BRIDGE, "up")
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        host.run("ip", "link", "set", "lo", "up")
        self.hosts.append(host)
        return host

    def heal(self):
        for host in self.hosts:
            host.drop_nothing()
