"""Reentry's client, as the command line has it. It knows all nodes, and needs no balancer."""

import json
import subprocess
import time

from flow import WORK_TIME, Flow, Message
from history import Delivery
from nodes import PATIENCE, Stuck

# The body ends with how often it is to fail.
HANDLER = f"""
read -r body
echo "$(date +%s.%N) $REENTRY_RECONSUME_TIMES $body"
sleep {WORK_TIME}
[ "$REENTRY_RECONSUME_TIMES" -ge "${{body##*-}}" ]
"""


class Reentry(Flow):
    consume_options: list[str]
    # Each call is a process.
    calls_a_second = 5
    consumer = None

    def connect(self):
        command = self.cluster.command("consume", self.name, "--group", self.name, *self.consume_options)
        with (self.cluster.home / f"{self.name}.log").open("w") as log:
            self.consumer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)

    def close(self):
        if self.consumer:
            self.consumer.kill()
            self.consumer.wait()

    def run_send(self, key, *arguments, input=""):
        """Gives what the command prints, if it succeeds."""
        command = self.cluster.command("send", self.name, "--message-group", key, "--json", *arguments)
        ended = subprocess.run(command, input=input, capture_output=True, text=True, timeout=PATIENCE)
        return json.loads(ended.stdout) if ended.returncode == 0 else None

    def consume(self, stop):
        for line in self.consumer.stdout:
            self.history.deliveries.append(self.delivery_in(line))
        if not stop.is_set():
            raise Stuck(f"`reentry consume` ended with status {self.consumer.wait()}")


class ReentrySingle(Reentry):
    """Sends one message at a time, and has a command fail some."""

    name = "reentry-single"
    consume_options = ["--exec", HANDLER]
    keys = 16

    def send(self, message):
        send = self.begin(message)
        if receipt := self.run_send(message.key, message.body):
            self.acknowledge(send, (receipt["queue"], receipt["offset"]))

    def delivery_in(self, line):
        at, failures, body = line.split()
        return Delivery(body, float(at), int(failures), fails=int(failures) < Message.parse(body).failures)


class ReentryBursts(Reentry):
    """Has many sends on their way at once, and repeats them for 30 s."""

    name = "reentry-bursts"
    consume_options = ["--json"]
    keys = 4
    plans = {0: 1}
    burst = 10

    def send(self, message):
        rest = [self.next_message()._replace(key=message.key) for _ in range(self.burst - 1)]
        sends = [self.begin(each) for each in (message, *rest)]
        if self.run_send(message.key, "--lines", "-", input="\n".join(send.body for send in sends)):
            for send in sends:
                self.acknowledge(send)

    def delivery_in(self, line):
        it = json.loads(line)
        return Delivery(it["body"], time.time(), it["reconsume_times"], (it["queue"], it["offset"]))
