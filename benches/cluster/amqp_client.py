"""A pika client that connects again at once, as AMQP leaves that to the application."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pika
from clients import Client, SendFailed
from stage import Stage

PERSISTENT = pika.BasicProperties(delivery_mode=2)
PAUSE_AFTER_FAILURE = 0.02


class AmqpClient(Client):
    def __init__(self, stage: Stage, name: str, addresses: Sequence[tuple[str, int]]) -> None:
        super().__init__(name)
        self.addresses = addresses
        self.next_addresses = itertools.cycle(addresses)
        self.has_ended = threading.Event()
        stage.cleanups.callback(self.has_ended.set)
        self.channel = self.open_channel(self.next_addresses)
        self.channel.queue_declare(name, durable=True, arguments={"x-queue-type": "quorum"})

    @staticmethod
    def open_channel(addresses: Iterator[tuple[str, int]]) -> Any:
        channel = pika.BlockingConnection(pika.ConnectionParameters(*next(addresses))).channel()
        channel.confirm_delivery()
        return channel

    def send(self, body: str) -> None:
        try:
            if not self.channel.is_open:
                self.channel = self.open_channel(self.next_addresses)
            self.channel.basic_publish("", self.name, body, PERSISTENT, mandatory=True)
        except pika.exceptions.AMQPError as error:
            raise SendFailed(repr(error)) from error

    def consume(self) -> None:
        self.arrivals = {}
        threading.Thread(target=self.keep_consuming, daemon=True).start()

    def keep_consuming(self) -> None:
        addresses = itertools.cycle(self.addresses)
        while not self.has_ended.is_set():
            with suppress(pika.exceptions.AMQPError):
                channel = self.open_channel(addresses)
                for delivery, _, body in channel.consume(self.name):
                    self.note_arrival(body.decode())
                    channel.basic_ack(delivery.delivery_tag)
            time.sleep(PAUSE_AFTER_FAILURE)
