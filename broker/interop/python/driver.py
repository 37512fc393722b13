"""Drives rocketmq-python-client for the scenarios."""

import json
import logging
import os
import sys
import threading
from collections import Counter

import rocketmq as mq
from rocketmq.grpc_protocol import FilterType

printing = threading.Lock()


def emit(**line):
    with printing:
        print("@" + json.dumps(line), flush=True)


def describe(message):
    return {
        "id": message.message_id,
        "topic": message.topic,
        "body": message.body.decode(),
        "tag": message.tag,
        "keys": list(message.keys),
        "properties": dict(message.properties),
        "group": message.message_group,
        "attempt": message.delivery_attempt,
    }


def subscription(request):
    kind = FilterType.SQL if request["sql"] else FilterType.TAG
    return {request["topic"]: mq.FilterExpression(request["filter"], kind)}


class Listener(mq.MessageListener):
    def __init__(self):
        self.deliveries = Counter()

    def consume(self, message):
        emit(delivery=describe(message))
        self.deliveries[message.message_id] += 1
        fails = self.deliveries[message.message_id] <= int(message.properties.get("failures", 0))
        return mq.ConsumeResult.FAILURE if fails else mq.ConsumeResult.SUCCESS


plain_listener = Listener()


def process(message):
    if plain_listener.consume(message) == mq.ConsumeResult.FAILURE:
        raise RuntimeError(message.properties.get("error"))


# docs/reasons.md: begin
class Billing(mq.MessageListener):
    def __init__(self, producer):
        self.producer = producer

    def consume(self, message):
        try:
            process(message)
            return mq.ConsumeResult.SUCCESS
        except Exception as error:
            try:
                reason = mq.Message()
                reason.topic, reason.tag = "REENTRY_REASONS", "billing"
                reason.keys, reason.body = message.message_id, repr(error).encode()
                self.producer.send(reason)
            except Exception as unsent:
                logging.warning("could not report %r: %r", error, unsent)
            raise


# docs/reasons.md: end


class Checker(mq.TransactionChecker):
    def check(self, message):
        commits = message.body.startswith(b"commit")
        return mq.TransactionResolution.COMMIT if commits else mq.TransactionResolution.ROLLBACK


class Driver:
    def __init__(self, address):
        credentials = mq.Credentials(os.getenv("DRIVER_USER", ""), os.getenv("DRIVER_SECRET", ""))
        self.config = mq.ClientConfiguration(address, credentials, request_timeout=10)
        self.received = {}

    def producer(self, request):
        self.sender = mq.Producer(self.config, request["topics"], Checker())
        self.sender.startup()

    def stop_producer(self, _request):
        self.sender.shutdown()

    def send(self, request):
        message = mq.Message()
        message.topic, message.body = request["topic"], request["body"].encode()
        for field, name in [("tag", "tag"), ("group", "message_group"), ("lite", "lite_topic")]:
            if field in request:
                setattr(message, name, request[field])
        for key in request.get("keys", []):
            message.keys = key
        for name, value in request.get("properties", {}).items():
            message.add_property(name, value)
        if "deliver_at" in request:
            message.delivery_timestamp = request["deliver_at"] // 1000
        if "transaction" in request:
            transaction = self.sender.begin_transaction()
            receipt = self.sender.send(message, transaction)
            if request["transaction"] != "leave":
                getattr(transaction, request["transaction"])()
        elif request.get("async"):
            receipt = self.sender.send_async(message).result()
        else:
            receipt = self.sender.send(message)
        return {"id": receipt.message_id, "recall": receipt.recall_handle}

    def recall(self, request):
        self.sender.recall_message(request["topic"], request["handle"])

    def simple(self, request):
        self.consumer = mq.SimpleConsumer(
            self.config, request["group"], subscription(request), request["wait"]
        )
        self.consumer.startup()

    def receive(self, request):
        messages = self.consumer.receive(request["max"], request["lease"]) or []
        self.received.update((message.message_id, message) for message in messages)
        return [describe(message) for message in messages]

    def ack(self, request):
        self.consumer.ack(self.received[request["id"]])

    def extend(self, request):
        self.consumer.change_invisible_duration(self.received[request["id"]], request["lease"])

    def push(self, request):
        listener = Billing(self.sender) if request.get("reasons") else Listener()
        self.pusher = mq.PushConsumer(self.config, request["group"], listener, subscription(request))
        self.pusher.startup()

    def lite(self, request):
        self.pusher = mq.LitePushConsumer(self.config, request["group"], request["topic"], Listener())
        self.pusher.startup()
        self.pusher.subscribe_lite(request["lite"])


driver = Driver(sys.argv[1])
for request in map(json.loads, sys.stdin):
    try:
        emit(ok=getattr(driver, request["op"])(request))
    except Exception as error:
        emit(error=repr(error))
os._exit(0)
