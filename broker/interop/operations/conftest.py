import shutil

import pytest
from brokers import Reentry


@pytest.fixture
def serve(tmp_path):
    """Starts a broker with these flags and this configuration, and kills it after the test."""
    started = []

    def serve(*flags, config="", home=tmp_path):
        (path := tmp_path / "reentry.toml").write_text(config)
        started.append(Reentry(home, ["--config", path, *flags]))
        return started[-1]

    yield serve
    for broker in started:
        broker.stop()
        shutil.rmtree(broker.data, ignore_errors=True)
