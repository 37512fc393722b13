"""pika, through the balancer."""

import time
from contextlib import suppress

import pika
from flow import WORK_TIME, Flow, Message
from history import Delivery

CUT_OFF = (pika.exceptions.AMQPError, pika.adapters.utils.connection_workflow.AMQPConnectorException, OSError)
RECONNECT_AFTER = 0.1


class Amqp(Flow):
    name = "amqp"
    # The broker acknowledges an ack or a nack only as a part of a transaction.
    settles_in_transactions = False

    def new_channel(self):
        return pika.BlockingConnection(pika.ConnectionParameters(self.cluster.balancer.address)).channel()

    def create(self):
        channel = self.new_channel()
        channel.queue_declare(self.name, durable=True, arguments={"x-reentry-retry": True})
        channel.connection.close()
        self.set_retries()

    def connect(self):
        self.publisher = None

    def send(self, message):
        try:
            if not self.publisher:
                self.publisher = self.new_channel()
                self.publisher.confirm_delivery()
            send = self.begin(message)
            self.publisher.basic_publish("", self.name, message.body, mandatory=True)
            self.acknowledge(send)
        except CUT_OFF:
            self.publisher = None
            time.sleep(RECONNECT_AFTER)

    def consume(self, stop):
        while not stop.wait(RECONNECT_AFTER):
            with suppress(*CUT_OFF):
                channel = self.new_channel()
                # It says goodbye if it can, or the broker would rightly take it to have vanished.
                with channel.connection:
                    self.consume_on(channel, stop)

    def consume_on(self, channel, stop):
        channel.basic_qos(prefetch_count=4)
        if self.settles_in_transactions:
            channel.tx_select()
        for method, properties, body in channel.consume(self.name, inactivity_timeout=0.2):
            if stop.is_set():
                return
            if method:
                self.settle(channel, method.delivery_tag, properties.headers or {}, body.decode())

    def settle(self, channel, tag, headers, body):
        delivery = Delivery(body, time.time(), headers.get("x-delivery-count", 0))
        delivery.fails = delivery.failures < Message.parse(body).failures
        self.history.deliveries.append(delivery)
        time.sleep(WORK_TIME)
        (channel.basic_nack if delivery.fails else channel.basic_ack)(tag)
        if self.settles_in_transactions:
            channel.tx_commit()
            delivery.confirmed = True


class AmqpTransactions(Amqp):
    name = "amqp-transactions"
    settles_in_transactions = True
