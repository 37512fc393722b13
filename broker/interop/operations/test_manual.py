"""The README's commands, the list of metrics and the packaged files, as a user would take them."""

import os
import re
import signal
import subprocess
import tomllib
import urllib.request
from pathlib import Path

import pytest
from brokers import ROOT
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from wires import Http

BINARY = Path(os.environ["BINARY_UNDER_TEST"])


def commands_of(page):
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.S))
    # A person would wait for the broker to say that it is ready.
    wait = "until [ -s started ]; do sleep 0.05; done; rm started"
    return re.sub(r"(reentry serve.*?) &", rf"\1 >started & {wait}", script)


def output_of(script, directory):
    environment = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    with (directory / "output").open("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=directory, env=environment, stdout=output, start_new_session=True
        )
        try:
            assert shell.wait(120) == 0
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return output.read()


@pytest.mark.xdist_group("default ports")
def test_the_commands_of_the_page_on_clusters_make_one_and_replace_its_leader(tmp_path):
    until_whole = (
        """until [ "$(reentry cluster status | grep -cE 'follower|leader')" = 3 ]; do sleep 0.1; done\n"""
    )
    script = commands_of("docs/cluster.md").replace("reentry send", until_whole + "reentry send")
    shown = output_of(script + until_whole + "reentry cluster check", tmp_path)
    assert re.search(r"127.0.0.1:7000 +leader.*\norder 7\n.*127.0.0.1:7000 +unreachable", shown, re.S)


@pytest.mark.xdist_group("default ports")
def test_the_commands_of_the_readme_work(tmp_path):
    """But for those of cargo, which have made the binary and run the other tests."""
    script = re.sub(r"(?m)^cargo (install|test).*", "", commands_of("README.md"))
    shown = output_of(script.replace("cargo run --release -- demo", "reentry demo --fast"), tmp_path)
    assert re.search(r"orders +3 .* card declined +order 7", shown) and "\norder 7\n" in shown


def test_the_commented_configuration_has_every_setting_and_works(serve):
    text = (ROOT / "packaging/reentry.toml").read_text()
    uncommented = re.sub(r"(?m)^#(?=\S)", "", text)
    described = subprocess.run([BINARY, "serve", "--help"], capture_output=True, text=True).stdout
    settings = {name.lower() for name in re.findall(r"env: REENTRY_(\w+)", described)} - {"config"}
    assert set(tomllib.loads(uncommented)) == settings | {"users"}
    manual = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in settings if f"`{name}`" not in manual] == []
    usable = uncommented.replace("put a long random text here", "f3b1c07e55d94a26")
    serve(config=re.sub(r"(?m)^(tls|cluster)_.*", "", usable))


def test_the_archive_works_wherever_it_is_unpacked(tmp_path):
    made = subprocess.run(
        [ROOT / "scripts/package", tmp_path, BINARY], check=True, stdout=subprocess.PIPE, text=True
    )
    subprocess.run(["tar", "-xf", made.stdout.strip(), "--strip-components=1"], cwd=tmp_path, check=True)
    assert "redrive" in (tmp_path / "completions/reentry.bash").read_text()
    assert (tmp_path / "reentry.service").exists() and (tmp_path / "reentry.toml").exists()
    with subprocess.Popen(
        ["./reentry", "demo", "--fast", "--stay"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            url = next(re.search(r"http://\S+/", line)[0] for line in demo.stdout if "Ctrl-C" in line)
            fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert b"Dead letters" in fetch(f"{url}console/pages/failed.js").read()
            assert b'"dead_letters":1' in fetch(f"{url}groups").read()
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_the_manual_explains_exactly_the_metrics_that_are_served(serve):
    broker = serve()
    # A metric shows its labels only if it has a sample, so there must be a topic and a group that reads it.
    broker.cli("send", "orders", "order 7")
    broker.cli("consume", "orders", "--group", "billing", "--count", 1)
    served = []
    for family in text_string_to_metric_families(Http(broker).ok("GET", "/metrics")):
        name = f"{family.name}_total" if family.type == "counter" else family.name
        labels = {label for sample in family.samples for label in sample.labels} - {"le"}
        served.append((name, family.type, sorted(labels)))

    explained = []
    for row in (ROOT / "docs/metrics.md").read_text().splitlines():
        if row.startswith("| `reentry_"):
            name, kind, labels, meaning = (cell.strip() for cell in row.strip("|").split("|"))
            assert meaning, f"{name} has no meaning"
            explained.append((name.strip("`"), kind, sorted(re.findall(r"`(\w+)`", labels))))

    assert served and sorted(explained) == sorted(served)
