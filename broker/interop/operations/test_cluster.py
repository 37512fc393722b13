"""Stock clients and the console, while the leader changes."""

import json
import re
import signal
import time
from contextlib import suppress

import pika
import pytest
import yaml
from brokers import ROOT, eventually
from drivers import Driver, bodies, succeeds
from prometheus_client.parser import text_string_to_metric_families
from remoting import Remoting, code, consumer, pull_fields
from wires import Http


@pytest.mark.parametrize("client", ["java", "go", "java5", "go2"])
def test_a_rocketmq_client_goes_on_after_the_leader_is_killed(nodes, client, tmp_path):
    leader, follower, other = nodes
    producer, pusher = Driver(client, follower, tmp_path / "a"), Driver(client, other, tmp_path / "b")
    try:
        producer.producer("t")
        pusher.push("g", "t")
        producer.send("t", "before")
        assert bodies(pusher.pushed(1)) == ["before"]
        leader.kill()
        eventually(lambda: succeeds(lambda: producer.send("t", "after")))
        # The first message comes again if its ack was not committed.
        eventually(lambda: bodies(pusher.pushed(1)) == ["after"], 120)
    finally:
        producer.kill()
        pusher.kill()


def test_an_open_breaker_outlasts_its_leader(nodes):
    leader, follower, _ = nodes
    leader.cli("group", "set", "g", "--breaker", "--backoff", "100ms", "--max-reconsume-times", "1")
    Http(leader).ok("POST", "/topics/t/messages?lines", b"m\n" * 20)

    def fail_some(node):
        """Gives how many there were, and the group afterwards."""
        web = Http(node)
        batch = web.ok("POST", "/groups/g/receive?topic=t&max=20&wait=30s")
        web.ok("POST", "/groups/g/settle", {"fail": [{"handle": it["handle"]} for it in batch]})
        return len(batch), web.ok("GET", "/groups/g")

    eventually(lambda: fail_some(leader)[1]["breaker"]["state"] == "open")
    _, before = fail_some(leader)
    leader.kill()
    eventually(
        lambda: "leader" in follower.roles()[1:] and Http(follower).request("GET", "/groups/g")[0] == 200
    )
    for _ in range(3):
        count, group = fail_some(follower)
        assert (count, group["breaker"]["opened_at"]) == (1, before["breaker"]["opened_at"])
    assert group["dead_letters"] == before["dead_letters"]
    follower.cli("consume", "t", "--group", "g", "--count", str(20 - group["dead_letters"]))


@pytest.mark.parametrize("change", ["transfer", "kill", "freeze"])
def test_a_classic_connection_keeps_its_membership_and_its_lock_and_has_its_pull_answered(nodes, change):
    leader, follower, other = nodes
    # A leader that hands over must keep its own clients too.
    first = Remoting(leader if change == "transfer" else follower)
    queue = {"brokerName": "reentry", "topic": "t", "queueId": 0}

    def gets_lock(connection, name):
        asked = {"consumerGroup": "g", "clientId": name, "mqSet": [queue]}
        return json.loads(connection.ok(code.LOCK_QUEUES, asked)[1])["lockOKMQSet"] == [queue]

    first.heartbeat("first", consumer("g", "t"))
    assert gets_lock(first, "first")
    first.write(code.PULL, b"", pull_fields("g", "t", sysFlag=6, suspendTimeoutMillis=60_000), opaque=77)
    first.ok(code.CLUSTER_INFO)
    if change == "transfer":
        leader.cli("cluster", "transfer")
    else:
        leader.process.send_signal(signal.SIGKILL if change == "kill" else signal.SIGSTOP)
    eventually(lambda: "leader" in other.roles()[1:])

    rival = Remoting(other)
    assert not gets_lock(rival, "rival")
    rival.send("t", b"after")
    header, _ = first.response()
    assert (header["opaque"], header["code"]) == (77, code.NOTHING_NEW)
    assert header["extFields"]["nextBeginOffset"] == "0"
    assert [it.body for it in first.pull("g", "t")] == [b"after"]
    assert json.loads(rival.ok(code.CONSUMER_LIST, consumerGroup="g")[1])["consumerIdList"] == ["first"]
    assert gets_lock(first, "first")


def test_a_classic_client_that_is_refused_for_good_is_still_disconnected(nodes):
    for node in nodes[:2]:
        connection = Remoting(node)
        connection.write_frame(b"no JSON", b"")
        with pytest.raises(ConnectionResetError):
            connection.response()


@pytest.mark.parametrize("client", ["java5", "go2"])
def test_an_orderly_consumer_does_not_wait_out_its_pull_or_its_lock(nodes, client, tmp_path):
    leader, follower, _ = nodes
    pusher = Driver(client, leader, tmp_path)
    try:
        pusher.push("g", "t", orderly=True)
        Remoting(follower).send("t", b"before")
        assert bodies(pusher.pushed(1)) == ["before"]
        leader.cli("cluster", "transfer")
        began = time.monotonic()
        Remoting(follower).send("t", b"after")
        eventually(lambda: bodies(pusher.pushed(1)) == ["after"])
        # Either wait would take 30 s.
        assert time.monotonic() - began < 15
    finally:
        pusher.kill()


def route_at(node):
    """The address and the permission for each broker's name."""
    route = json.loads(Remoting(node).ok(code.ROUTE, topic="t")[1].replace(b"{0:", b'{"0":'))
    addresses = {broker["brokerName"]: broker["brokerAddrs"]["0"] for broker in route["brokerDatas"]}
    return {it["brokerName"]: (addresses[it["brokerName"]], it["perm"]) for it in route["queueDatas"]}


def test_a_drained_leader_hands_over_and_leaves_the_routes_and_readiness(nodes):
    first, second, third = nodes
    own_route = {"reentry": (first.classic, 6), "reentry-spare": (second.classic, 2)}
    eventually(lambda: route_at(first) == own_route)
    second.cli("cluster", "drain", f"{first.host}:7000", "--wait", "0s")
    assert second.roles()[0] == "follower"
    eventually(
        lambda: route_at(first) == {"reentry": (second.classic, 6), "reentry-spare": (third.classic, 2)}
    )
    assert [Http(node).request("GET", "/readyz")[0] for node in nodes] == [503, 200, 200]

    second.cli("cluster", "drain", f"{first.host}:7000", "--undo")
    eventually(lambda: route_at(first) == own_route)
    assert Http(first).request("GET", "/readyz")[0] == 200


@pytest.mark.parametrize("client", ["java4", "java5", "go2"])
def test_a_classic_producer_without_a_balancer_turns_to_the_spare_when_its_node_dies(nodes, client, tmp_path):
    _, own, other = nodes
    eventually(lambda: "reentry-spare" in route_at(own))
    producer = Driver(client, own, tmp_path)
    try:
        producer.producer("t")
        producer.send("t", "before")
        own.kill()
        # It has no other name server, so it never gets a new route.
        for number in range(8):
            producer.send("t", str(number))
    finally:
        producer.kill()
    stored = other.cli("consume", "t", "--group", "g", "--count", "9").split()
    assert sorted(stored) == [*map(str, range(8)), "before"]


def test_each_node_has_the_metrics_that_the_manual_and_the_alerts_name(nodes):
    explained = set(re.findall(r"`(reentry_cluster_\w+)`", (ROOT / "docs/cluster.md").read_text()))
    rules = yaml.safe_load((ROOT / "packaging/alerts.yml").read_text())["groups"][1]["rules"]
    named = {name for rule in rules for name in re.findall(r"reentry_\w+", rule["expr"])}
    assert named and named <= explained
    for node in nodes[:2]:
        families = text_string_to_metric_families(Http(node).ok("GET", "/metrics"))
        served = {sample.name for family in families for sample in family.samples}
        assert {name for name in served if name.startswith("reentry_cluster_")} == explained


def test_confirmed_amqp_messages_outlive_the_leader_and_a_held_one_comes_again(nodes):
    leader, follower, other = nodes

    def channel_on(node):
        with suppress(pika.exceptions.AMQPError):
            return pika.BlockingConnection(pika.ConnectionParameters(node.host)).channel()

    channel = channel_on(follower)
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    for number in range(20):
        channel.basic_publish("", "q", str(number))
    assert channel.basic_get("q")[2] == b"0"
    leader.kill()

    eventually(lambda: "leader" in other.roles())
    channel = eventually(lambda: channel_on(other))
    got = [channel.basic_get("q", auto_ack=True) for _ in range(20)]
    assert sorted(int(body) for _, _, body in got) == list(range(20))
    assert next(method.redelivered for method, _, body in got if body == b"0")
