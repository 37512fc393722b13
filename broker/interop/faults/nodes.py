"""Three nodes and their balancer, each on a host of its own."""

import http.client
import json
import os
import re
import subprocess
import time
from contextlib import closing

from brokers import ROOT

CLUSTER_PORT = 7000
# How long anything may take that must happen. It is far more than even a busy machine needs.
PATIENCE = 120


class Stuck(Exception):
    """The run cannot go on."""


class Node:
    def __init__(self, name, host, command, home):
        self.name, self.host, self.command = name, host, command
        self.log, self.process = home / f"{name}.log", None

    def start(self):
        self.process = self.host.launch(*self.command, log=self.log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def terminate(self):
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise Stuck(f"{self.name} did not end within {PATIENCE} s of SIGTERM") from None
        self.process = None
        if status != 0:
            raise Stuck(f"{self.name} ended with status {status} on SIGTERM")

    def get(self, path):
        """Gives nothing if the node does not answer with success."""
        try:
            with closing(http.client.HTTPConnection(self.host.address, 8082, timeout=2)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.read().decode() if response.status == 200 else ""
        except (OSError, http.client.HTTPException):
            return ""

    def metrics(self):
        found = re.findall(r"(?m)^reentry_cluster_(\w+) (\S+)$", self.get("/metrics"))
        return {name: float(value) for name, value in found}


class Cluster:
    def __init__(self, binary, network, home, election_timeout):
        self.binary, self.network, self.home = binary, network, home
        self.election_timeout = election_timeout
        self.balancer, self.haproxy = network.add_host(10), None
        hosts = [network.add_host(number) for number in (11, 12, 13)]
        self.servers = ",".join(f"{host.address}:8081" for host in hosts)
        self.nodes = [self.node(f"node{nth}", host, hosts) for nth, host in enumerate(hosts, 1)]

    def node(self, name, host, hosts):
        settings = {
            "bind": host.address,
            "data-dir": self.home / name,
            # Small segments, so that the faults also meet the change from one to the next.
            "segment-size": "1MiB",
            "cluster-address": f"{host.address}:{CLUSTER_PORT}",
            "cluster-peers": ",".join(f"{peer.address}:{CLUSTER_PORT}" for peer in hosts),
            "cluster-key": self.home / "cluster.key",
            "election-timeout": f"{round(self.election_timeout * 1000)}ms",
            "advertise": self.balancer.address,
            "proxy-protocol-from": self.balancer.address,
        }
        flags = [f"--{setting}={value}" for setting, value in settings.items()]
        return Node(name, host, [self.binary, "serve", "--allow-anonymous", *flags], self.home)

    def start(self):
        subprocess.run([self.binary, "cluster", "key", self.home / "cluster.key"], check=True)
        for node in self.nodes:
            node.start()
        first = self.nodes[0]
        self.wait_until("the first node answers", lambda: first.get("/healthz"))
        self.ask("cluster", "init", server=f"{first.host.address}:8081")
        self.wait_until_whole()

        addresses = {f"NODE_{nth}": node.host.address for nth, node in enumerate(self.nodes, 1)}
        environment = {**os.environ, **addresses, "BALANCER": self.balancer.address}
        command = ["haproxy", "-f", ROOT / "packaging/haproxy.cfg"]
        self.haproxy = self.balancer.launch(*command, log=self.home / "haproxy.log", env=environment)
        through_balancer = self.command("cluster", "status", server=f"{self.balancer.address}:8081")
        self.wait_until(
            "the balancer serves",
            lambda: subprocess.run(through_balancer, capture_output=True).returncode == 0,
        )

    def stop(self):
        for node in self.nodes:
            node.kill()
        if self.haproxy:
            self.haproxy.kill()
            self.haproxy.wait()

    def command(self, *arguments, server=None):
        return [self.binary, *map(str, arguments), "--server", server or self.servers]

    def ask(self, *arguments, server=None):
        """Runs a command that must succeed, and gives its objects."""
        command = self.command(*arguments, "--json", server=server)
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        if ended.returncode != 0:
            raise Stuck(f"`reentry {' '.join(map(str, arguments))}` failed: {ended.stderr.strip()}")
        return [json.loads(line) for line in ended.stdout.splitlines()]

    def wait_until(self, what, condition, look_every=0.05):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            running = {node.name: node.process for node in self.nodes} | {"haproxy": self.haproxy}
            for name, process in running.items():
                if process and process.poll() is not None:
                    raise Stuck(f"{name} ended by itself, with status {process.returncode}")
            if time.monotonic() > deadline:
                raise Stuck(f"waited {PATIENCE} s in vain until {what}")
            time.sleep(look_every)
        return result

    def leader_if_whole(self):
        metrics = {node: node.metrics() for node in self.nodes}
        leaders = [node for node in self.nodes if metrics[node].get("leader")]
        if len(leaders) != 1 or not all(shown.get("has_leader") for shown in metrics.values()):
            return None
        of_leader = metrics[leaders[0]]
        return leaders[0] if (of_leader["voters"], of_leader["voters_missing"]) == (3, 0) else None

    def wait_until_whole(self):
        """Gives the leader."""
        return self.wait_until("one node leads and two follow", self.leader_if_whole)

    def others(self, node):
        return [other for other in self.nodes if other is not node]

    def panics(self):
        for node in self.nodes:
            lines = node.log.read_text(errors="replace").splitlines() if node.log.exists() else []
            yield from (f"{node.name}: {line}" for line in lines if "panicked" in line)
