import pytest
from drivers import bodies, gaps, on_time

FIELDS = {"tag": "paid", "keys": ["k1", "k2"], "properties": {"region": "eu"}}
LARGE = "compressed " * 1000


def assert_same(message, sent):
    assert (message["id"], message["tag"], sorted(message["keys"])) == (sent["id"], "paid", ["k1", "k2"])
    assert (message["properties"]["region"], message["body"]) == ("eu", LARGE)


@pytest.mark.parametrize("compression", ["ZLIB", "LZ4", "ZSTD"])
@pytest.mark.differs("a gRPC client gets the body still compressed, or fails on it")
def test_every_client_reads_what_a_classic_producer_compressed(broker, start, compression):
    topic = broker.topic()
    sent = start("java5").producer(topic, compression=compression).send(topic, LARGE, **FIELDS)
    for client in ["java", "go", "python", "node", "rust"]:
        assert_same(start(client).simple(broker.group(), topic).receive(1, within=20)[0], sent)
    for client in ["java4", "go2"]:
        assert_same(start(client).push(broker.group(), topic).pushed(1)[0], sent)


@pytest.mark.parametrize("client", ["java4", "java5", "spring", "go2"])
def test_a_classic_consumer_reads_what_a_grpc_producer_sent(broker, start, client):
    topic = broker.topic()
    sent = start("python").producer(topic).send(topic, LARGE, **FIELDS)
    assert_same(start(client).push(broker.group(), topic).pushed(1)[0], sent)


@pytest.mark.differs("a waiting retry's count starts again")
def test_a_group_keeps_its_position_and_retries_from_classic_to_grpc_and_back(broker, start):
    topic, group = broker.topic(), broker.group()
    producer = start("python").producer(topic)
    producer.send(topic, "consumed")
    classic = start("java5").push(group, topic)
    classic.pushed(1)
    producer.send(topic, "failing", properties={"failures": "1"})
    first = classic.pushed(1)
    classic.call("close")

    producer.send(topic, "for gRPC")
    grpc = start("go").push(group, topic)
    second = sorted(grpc.pushed(2, within=30), key=lambda message: message["body"])
    assert [(message["body"], message["attempt"]) for message in second] == [("failing", 2), ("for gRPC", 1)]
    assert grpc.stays_quiet(2)
    grpc.kill()

    producer.send(topic, "for classic")
    third = sorted(start("java5").push(group, topic).pushed(2), key=lambda message: message["body"])
    assert (bodies(third), third[0]["attempt"]) == (["failing", "for classic"], 3)
    waited = gaps([first[0], second[0], third[0]])
    assert on_time(waited, [10, 30]), waited
