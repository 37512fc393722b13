"""Drives pika for the scenarios. It has `push`, which consumes the queue that `group` names, and `outage`."""

import json
import logging
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import pika

printing, in_outage = threading.Lock(), threading.Event()
deliveries = Counter()


def emit(**line):
    with printing:
        print("@" + json.dumps(line), flush=True)


def process(properties, body):
    headers = properties.headers or {}
    deliveries[properties.message_id] += 1
    fails = deliveries[properties.message_id] <= int(headers.get("failures", 0)) or in_outage.is_set()
    micros = time.time_ns() // 1000
    emit(delivery={"id": properties.message_id, "body": body.decode(), "fails": fails, "micros": micros})
    if fails:
        raise RuntimeError(headers.get("error"))


def on_message_without_reasons(channel, method, properties, body):
    try:
        process(properties, body)
    except RuntimeError:
        channel.basic_nack(method.delivery_tag)
    else:
        channel.basic_ack(method.delivery_tag)


# docs/reasons.md: begin
def on_message(channel, method, properties, body):
    try:
        process(properties, body)
    except Exception as error:
        logging.exception("could not process a message")
        about = pika.BasicProperties(headers={"x-delivery-tag": method.delivery_tag})
        with suppress(pika.exceptions.AMQPError):
            channel.basic_publish("", "REENTRY_REASONS", repr(error), about)
        channel.basic_nack(method.delivery_tag)
    else:
        channel.basic_ack(method.delivery_tag)


# docs/reasons.md: end


def push(request):
    host, port = sys.argv[1].split(":")
    user = pika.PlainCredentials(os.getenv("DRIVER_USER", "guest"), os.getenv("DRIVER_SECRET", "guest"))
    channel = pika.BlockingConnection(pika.ConnectionParameters(host, int(port), credentials=user)).channel()
    channel.basic_qos(prefetch_count=32)
    channel.basic_consume(
        request["group"], on_message if request.get("reasons") else on_message_without_reasons
    )
    # From here on only that thread uses the connection.
    threading.Thread(target=channel.start_consuming, daemon=True).start()


def outage(request):
    if request["failing"]:
        in_outage.set()
    else:
        in_outage.clear()


for request in map(json.loads, sys.stdin):
    try:
        emit(ok={"push": push, "outage": outage}[request["op"]](request))
    except Exception as error:
        emit(error=repr(error))
os._exit(0)
