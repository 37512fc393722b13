"""One node of a cluster under test."""

import json
import os
import subprocess

BINARY = os.environ["BINARY_UNDER_TEST"]


class Node:
    def __init__(self, home, host, hosts):
        self.host, self.data = host, home / host
        self.grpc, self.namesrv = f"{host}:8081", f"{host}:9876"
        self.classic, self.http = f"{host}:10911", f"{host}:8082"
        flags = ["--bind", host, "--data-dir", self.data, "--segment-size", "8MiB"]
        flags += ["--cluster-address", f"{host}:7000", "--cluster-key", home / "cluster.key"]
        flags += ["--cluster-peers", ",".join(f"{peer}:7000" for peer in hosts)]
        # Clients that start beside the nodes can keep them from the processor for a while.
        flags += ["--election-timeout", "2s"]
        self.process = subprocess.Popen([BINARY, "serve", *flags], stdout=subprocess.PIPE, text=True)
        assert "ready" in self.process.stdout.readline()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def cli(self, *arguments):
        return subprocess.check_output([BINARY, *arguments, "--server", self.grpc], text=True)

    def roles(self):
        return [json.loads(line)["role"] for line in self.cli("cluster", "status", "--json").splitlines()]
