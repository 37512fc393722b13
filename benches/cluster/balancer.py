"""HAProxy, with the configuration that Reentry ships."""

import csv
import socket

from cluster import HOSTS
from options import ROOT
from stage import Stage

HOST = "127.0.0.10"
NODE_FLAGS = ["--advertise", HOST, "--proxy-protocol-from", HOST]


class Balancer:
    def __init__(self, stage: Stage) -> None:
        self.statistics = stage.home / "haproxy.socket"
        # Without a source of its own, the nodes could not tell it from the clients that come directly.
        additions = ["global", f"  stats socket {self.statistics}", "defaults", f"  source {HOST}"]
        files = ["-f", stage.write("haproxy.cfg", additions), "-f", ROOT / "packaging/haproxy.cfg"]
        nodes = {f"NODE_{number}": host for number, host in enumerate(HOSTS, 1)}
        stage.serve("haproxy", ["haproxy", *files], {"BALANCER": HOST, **nodes})

    def has_all_nodes(self) -> bool:
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(str(self.statistics)) != 0:
                return False
            connection.sendall(b"show stat\n")
            rows = csv.DictReader(connection.makefile())
            ready = [row for row in rows if row["status"] == "UP" and row["check_status"].endswith("L7OK")]
        return len(ready) == len(HOSTS)
