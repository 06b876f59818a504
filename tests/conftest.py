import pytest

pytest.register_assert_rewrite("harness")

from harness import Gateway  # noqa: E402 (its asserts are rewritten only if it is imported later)


@pytest.fixture
def start(tmp_path_factory):
    """Starts gateways, each in a folder of its own unless given one, and stops them after the test."""
    started = []

    def start(config=None, *, folder=None, **options):
        started.append(Gateway(folder or tmp_path_factory.mktemp("gateway"), config, **options))
        return started[-1]

    yield start
    for gateway in reversed(started):
        gateway.close()
        print(gateway.log[-8000:])  # pytest shows it when the test fails
    assert not [gateway.log for gateway in started if "panicked at" in gateway.log]


@pytest.fixture
def gateway(start):
    return start()
