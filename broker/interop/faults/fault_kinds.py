"""The faults. Each one lasts for the time of a `with` block."""

import signal
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from nodes import CLUSTER_PORT


@contextmanager
def kill(cluster, node, chance):
    node.kill()
    yield
    node.start()


@contextmanager
def kill_all(cluster, node, chance):
    for each in cluster.nodes:
        each.process.kill()
    for each in cluster.nodes:
        each.kill()
    yield
    for each in chance.sample(cluster.nodes, len(cluster.nodes)):
        each.start()


@contextmanager
def terminate(cluster, node, chance):
    node.terminate()
    yield
    node.start()


@contextmanager
def pause(cluster, node, chance):
    node.process.send_signal(signal.SIGSTOP)
    yield
    node.process.send_signal(signal.SIGCONT)


@contextmanager
def parted(network, host, others):
    host.drop_from(others)
    for other in others:
        other.drop_from([host])
    yield
    network.heal()


def peers_of(cluster, node):
    return [other.host for other in cluster.others(node)]


def part(cluster, node, chance):
    """The clients and the balancer still reach the node."""
    return parted(cluster.network, node.host, peers_of(cluster, node))


def part_from_one(cluster, node, chance):
    return parted(cluster.network, node.host, [chance.choice(peers_of(cluster, node))])


def unplug(cluster, node, chance):
    others = [host for host in cluster.network.hosts if host is not node.host]
    return parted(cluster.network, node.host, others)


@contextmanager
def part_one_way(cluster, node, chance):
    # TCP soon stalls both ways if all packets of one direction are lost. With the port, only the
    # connections that one side has opened stall, and the other side's go on.
    match = chance.choice(["", f"tcp dport {CLUSTER_PORT}"])
    if chance.random() < 0.5:
        node.host.drop_from(peers_of(cluster, node), match)
    else:
        for peer in peers_of(cluster, node):
            peer.drop_from([node.host], match)
    yield
    cluster.network.heal()


class Fault(NamedTuple):
    name: str
    cause: Callable
    hits_leader: bool
    # Whether the other two nodes must serve while it lasts.
    leaves_a_majority: bool = True


FAULTS = [
    Fault("kill the leader", kill, hits_leader=True),
    Fault("kill a follower", kill, hits_leader=False),
    Fault("kill all", kill_all, hits_leader=True, leaves_a_majority=False),
    Fault("terminate the leader", terminate, hits_leader=True),
    Fault("terminate a follower", terminate, hits_leader=False),
    Fault("pause the leader", pause, hits_leader=True),
    Fault("pause a follower", pause, hits_leader=False),
    Fault("part the leader", part, hits_leader=True),
    Fault("part a follower", part, hits_leader=False),
    Fault("part the leader one way", part_one_way, hits_leader=True, leaves_a_majority=False),
    Fault("part a follower one way", part_one_way, hits_leader=False, leaves_a_majority=False),
    Fault("part the leader from one follower", part_from_one, hits_leader=True, leaves_a_majority=False),
    Fault("unplug the leader", unplug, hits_leader=True),
    Fault("unplug a follower", unplug, hits_leader=False),
]


def shuffled_for_ever(chance):
    """No kind comes again before all others have come."""
    while True:
        yield from chance.sample(FAULTS, len(FAULTS))
