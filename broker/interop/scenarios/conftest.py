import shutil

import pytest
from brokers import Reentry, Reference
from drivers import Driver


def pytest_addoption(parser):
    parser.addoption("--reference", action="store_true", help="test Apache RocketMQ instead of Reentry")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("reference"):
        return
    items[:] = [item for item in items if not item.get_closest_marker("only_reentry")]
    for item in items:
        client = getattr(item, "callspec", None) and item.callspec.params.get("client")
        for mark in item.iter_markers("differs"):
            if client in mark.kwargs.get("clients", [client]):
                item.add_marker(
                    pytest.mark.xfail(reason=mark.args[0], strict=mark.kwargs.get("strict", True))
                )


@pytest.fixture
def broker(request, tmp_path):
    if request.config.getoption("reference"):
        yield Reference(tmp_path)
        return
    strict = ["--auto-create-topics", "false", "--max-delay", "24h"]
    flags = strict if request.node.get_closest_marker("strict") else []
    if config := request.node.get_closest_marker("config"):
        (path := tmp_path / "reentry.toml").write_text(config.args[0])
        flags += ["--config", path]
    started = Reentry(tmp_path, flags)
    yield started
    started.stop()
    shutil.rmtree(started.data)


@pytest.fixture
def start(broker, tmp_path):
    """Starts a driver for a client, and kills it after the test."""
    drivers = []

    def start(client):
        drivers.append(Driver(client, broker, tmp_path / f"home{len(drivers)}"))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()
