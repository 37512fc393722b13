"""The broker as a service: its addresses, variables, secrets, signals, and what it logs and counts."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
from types import SimpleNamespace

import pytest
from brokers import eventually
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from wires import Classic, Grpc, Http, records

BINARY = os.environ["BINARY_UNDER_TEST"]
PORTS = ("grpc", "namesrv", "classic", "amqp", "http")
FREE_PORTS = "".join(f"{name}_port = 0\n" for name in PORTS)


class Service:
    """A broker on free ports, whose log is kept. `is_ready` is false if it has refused to start."""

    def __init__(self, home, flags, config, variables, wrapper, stderr):
        (home / "reentry.toml").write_text(config)
        self.log_file = home / "log"
        storage = ["--data-dir", home / "data", "--segment-size", "8MiB"]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, BINARY, "serve", "--config", home / "reentry.toml", *storage, *flags],
                env={**os.environ, **variables},
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                text=True,
            )
        self.ports = {
            name: int(port) for name, port in re.findall(r"(\w+)=\S+:(\d+)", self.process.stdout.readline())
        }
        self.is_ready = bool(self.ports)
        self.grpc, self.http = (f"127.0.0.1:{self.ports.get(name)}" for name in ("grpc", "http"))

    def log(self):
        return self.log_file.read_text()

    def refusal(self):
        assert not self.is_ready and self.process.wait(30) == 1
        return self.log()

    def connect(self, port, host="127.0.0.1"):
        return socket.create_connection((host, self.ports[port]), 20)

    def takes_a_send(self, host="127.0.0.1", *flags, wrapper=(), variables=None):
        command = [*wrapper, BINARY, "send", "t", "m", "--server", f"{host}:{self.ports['grpc']}", *flags]
        return subprocess.run(command, env={**os.environ, **(variables or {})}, timeout=60).returncode == 0

    def metric(self, name, **labels):
        families = text_string_to_metric_families(Http(self).ok("GET", "/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return next((it.value for it in samples if (it.name, it.labels) == (f"reentry_{name}", labels)), None)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*flags, config=FREE_PORTS, variables=None, wrapper=(), stderr=None):
        (home := tmp_path / str(len(started))).mkdir()
        started.append(Service(home, flags, config, variables or {}, wrapper, stderr))
        return started[-1]

    yield start
    for service in started:
        service.process.kill()
        service.process.wait()


def classic_at(broker, port, host):
    return Classic(SimpleNamespace(classic=f"{host}:{broker.ports[port]}"))


def in_own_network(setting):
    """Runs a command on a machine of its own, where this setting of IPv6 is on."""
    script = f'echo 1 >/proc/sys/net/ipv6/{setting} && ip link set lo up && exec "$@"'
    return ["unshare", "--net", "sh", "-c", script, "-"]


def beside(broker):
    return ["nsenter", f"--net=/proc/{broker.process.pid}/ns/net"]


@pytest.mark.parametrize("bind", [[], ["--bind", "0.0.0.0"], ["--bind", "::"]], ids=" ".join)
def test_localhost_works_over_ipv6_with_routes_and_ids_that_every_classic_client_can_read(start, bind):
    broker = start("--allow-anonymous", *bind)
    assert broker.takes_a_send("[::1]") and broker.takes_a_send("127.0.0.1")
    with broker.connect("amqp", "::1") as amqp, broker.connect("http", "::1") as web:
        amqp.sendall(b"AMQP\0\0\x09\x01")
        web.sendall(b"GET /topics HTTP/1.1\r\nHost: [::1]\r\n\r\n")
        assert amqp.recv(1) == b"\x01" and web.recv(12) == b"HTTP/1.1 200"

    route = json.loads(classic_at(broker, "namesrv", "::1").call(105, topic="t")[1])
    assert route["brokerDatas"][0]["brokerAddrs"]["0"] == f"127.0.0.1:{broker.ports['classic']}"
    client = classic_at(broker, "classic", "::1")
    offset_id = client.call(310, b"sent", b="t", e=0)[0]["extFields"]["msgId"]
    assert offset_id[:16] == f"7F000001{broker.ports['classic']:08X}"
    physical_offset = int(offset_id[16:], 16)
    assert list(records(client.call(33, topic="t", offset=physical_offset)[1])) == [
        (physical_offset, 0, b"sent")
    ]


def test_a_broker_on_ipv6_alone_gives_routes_and_ids_of_ipv6(start):
    broker = start("--bind", "::1")
    client = classic_at(broker, "classic", "::1")
    route = json.loads(client.call(105, topic="t")[1])
    assert route["brokerDatas"][0]["brokerAddrs"]["0"] == f"[::1]:{broker.ports['classic']}"
    offset_id = client.call(310, b"sent", b="t", e=0)[0]["extFields"]["msgId"]
    assert offset_id[:40] == f"{1:032X}{broker.ports['classic']:08X}"
    assert b"sent" in client.call(33, topic="t", offset=int(offset_id[40:], 16))[1]


def test_the_broker_starts_on_a_machine_without_ipv6(start):
    broker = start(wrapper=in_own_network("conf/all/disable_ipv6"))
    assert broker.takes_a_send(wrapper=beside(broker))
    assert not broker.takes_a_send("[::1]", wrapper=beside(broker))


def test_all_of_ipv6_takes_ipv4_too_whatever_the_machine_says(start):
    broker = start("--bind", "::", "--allow-anonymous", wrapper=in_own_network("bindv6only"))
    assert broker.takes_a_send(wrapper=beside(broker))


def test_a_port_that_another_program_has_on_ipv6_loopback_is_refused(start):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as other:
        port = other.getsockname()[1]
        assert f"cannot listen for HTTP on [::1]:{port}" in start("--http-port", str(port)).refusal()


def variables_of_service(name):
    """All that Kubernetes sets for a Service, and Docker for a link."""
    suffixes = {
        "SERVICE_HOST": "127.0.0.7",
        "SERVICE_PORT": "8082",
        "SERVICE_PORT_WEB": "8082",
        "PORT": "tcp://127.0.0.7:8082",
        "PORT_8082_TCP": "tcp://127.0.0.7:8082",
        "PORT_8082_TCP_PROTO": "tcp",
        "PORT_8082_TCP_PORT": "8082",
        "PORT_8082_TCP_ADDR": "127.0.0.7",
        "NAME": f"/web/{name}",
        "ENV_REENTRY_BIND": "0.0.0.0",
    }
    return {f"{name.upper().replace('-', '_')}_{suffix}": value for suffix, value in suffixes.items()}


def test_the_variables_of_services_and_links_are_ignored(start):
    variables = {"REENTRY_RETENSION": "1h"}
    for name in ("reentry", "reentry-server", "reentry-tls", *(f"reentry-{port}" for port in PORTS)):
        variables |= variables_of_service(name)
    broker = start(config=FREE_PORTS.replace("amqp_port = 0", 'amqp_port = "off"'), variables=variables)
    assert set(broker.ports) == set(PORTS) - {"amqp"} and broker.ports["http"] != 8082
    assert broker.takes_a_send(variables=variables)
    assert re.findall(r"REENTRY_\w+", broker.log()) == ["REENTRY_RETENSION"]


def test_a_port_variable_still_counts_and_a_wrong_one_is_refused(start):
    assert "http" not in start(variables={"REENTRY_HTTP_PORT": "off"}).ports
    for wrong in (start(variables={"REENTRY_HTTP_PORT": "80a"}), start("--http-port", "tcp://127.0.0.7:80")):
        assert wrong.process.wait(30) == 2 and "neither a port nor off" in wrong.log()


def with_user(**keys):
    given = "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in keys.items())
    return f'{FREE_PORTS}[users.ann]\nadmin = ["*"]\n{given}'


def lets_in(broker, secret):
    return Http(broker, "ann", secret).request("GET", "/topics")[0] == 200


UNFILLED = [
    "${S}", "${SECRET:-}", "prod-${SECRET}", "$SECRET", "$secret", "$(cat /run/secrets/ann)", "%SECRET%",
    "{{ .Values.secret }}", "${{ secrets.ANN }}", "<%= @secret %>", "#{Secret}#", "__SECRET__", "@SECRET@",
    "{secret}", "<your secret>", "<no value>", "env:SECRET", "CHANGE_ME", "put a long random text here",
]  # fmt: skip


def test_a_secret_that_was_never_filled_in_is_refused(start):
    for secret in UNFILLED:
        refusal = start(config=with_user(secret=secret)).refusal()
        assert "the user ann" in refusal and "secret_file" in refusal and secret not in refusal, secret


@pytest.mark.parametrize("secret", ["pa$$w0rd{7}", "$2b$12$Qm9ndXM", "%x7<Lq#9>@"])
def test_a_secret_may_have_such_signs(start, secret):
    assert lets_in(start(config=with_user(secret=secret)), secret)


@pytest.mark.parametrize("text", ["$uperSecret", "$uperSecret\n", "\ufeff$uperSecret\r\n"])
def test_a_secret_file_holds_the_secret_as_it_is(start, tmp_path, text):
    (path := tmp_path / "secret").write_bytes(text.encode())
    broker = start(config=with_user(secret_file=path))
    assert lets_in(broker, "$uperSecret") and not lets_in(broker, "") and not lets_in(broker, str(path))
    assert broker.takes_a_send("127.0.0.1", "--user", "ann", variables={"REENTRY_SECRET": "$uperSecret"})


def test_a_secret_file_that_is_of_no_use_is_refused(start, tmp_path):
    path = tmp_path / "secret"
    assert f"cannot read {path}" in start(config=with_user(secret_file=path)).refusal()
    for text, cause in [("\n", "is empty"), ("${S}\n", "placeholder"), ("hush\nhush", "more than one line")]:
        path.write_text(text)
        refusal = start(config=with_user(secret_file=path)).refusal()
        assert cause in refusal and str(path) in refusal and "hush" not in refusal
    assert "both secret and secret_file" in start(config=with_user(secret="s", secret_file=path)).refusal()


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_signal_to_reload_is_logged_and_does_not_end_the_broker(start, name):
    broker = start()
    for count in (1, 2):
        broker.process.send_signal(getattr(signal, name))
        eventually(lambda count=count: broker.log().count(f"{name} is ignored") == count, 20)
    assert broker.takes_a_send()
    broker.process.terminate()
    assert broker.process.wait(30) == 0


def test_the_broker_works_when_its_log_cannot_be_written(start):
    """As after its terminal has hung up."""
    with open("/dev/full", "w") as full:
        broker = start(stderr=full)
    assert broker.takes_a_send()
    broker.process.terminate()
    assert broker.process.wait(30) == 0


def test_a_limit_on_file_sizes_is_an_error_that_names_the_file(start):
    assert re.search(
        r"0000000001.log: File too large", start(wrapper=["prlimit", "--fsize=100000"]).refusal()
    )


def test_deaths_are_counted_for_each_group_from_zero_and_through_a_redrive(start):
    broker = start()
    client = Grpc(broker)
    for group in ("g", "other"):
        client.receive(group, "t")
    assert broker.metric("group_died_total", group="g") == 0
    assert broker.takes_a_send() and broker.takes_a_send()
    client.kill("g", "t", lambda _: "no card")
    Http(broker).ok("POST", "/groups/g/jobs", {"action": "redrive", "all": True})
    eventually(lambda: broker.metric("dead_letters", group="g") == 0)
    assert broker.metric("group_died_total", group="g") == 2
    client.kill("g", "t", lambda _: "no card")
    assert [broker.metric("group_died_total", group=group) for group in ("g", "other")] == [4, 0]


def assert_refused_once(broker, client_port, protocol, kind, cause):
    line = rf"{protocol} client at 127.0.0.1:{client_port} .*{kind}: .*{cause}"
    eventually(lambda: re.search(line, broker.log()), 20)
    assert broker.metric("refusals_total", protocol=protocol, kind=kind) == 1


@pytest.mark.parametrize("port", ["grpc", "classic", "amqp", "http"])
def test_a_failed_tls_handshake_is_logged_and_counted_but_a_health_check_is_not(start, port):
    broker = start()
    broker.connect(port).close()
    with broker.connect(port) as plain:
        client_port = plain.getsockname()[1]
        with pytest.raises(ssl.SSLCertVerificationError):
            ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")
    assert_refused_once(broker, client_port, port, "TlsHandshake", "")
    assert broker.log().count("refused") == 1


def test_a_silent_connection_is_logged_and_counted(start):
    broker = start("--handshake-time", "1s")
    with broker.connect("amqp") as silent:
        assert_refused_once(broker, silent.getsockname()[1], "amqp", "Silent", "handshake_time")


def test_a_connection_that_is_turned_away_is_logged_and_counted(start):
    broker = start("--max-connections", "3")
    allowed = [classic_at(broker, "classic", "127.0.0.1") for _ in range(3)]
    assert [client.call(106)[0]["code"] for client in allowed] == [0, 0, 0]
    with broker.connect("amqp") as extra:
        assert extra.recv(1) == b""
        for client in allowed:
            client.socket.shutdown(socket.SHUT_WR)
            assert client.socket.recv(1) == b""
        assert_refused_once(broker, extra.getsockname()[1], "amqp", "TooManyConnections", "max_connections")
