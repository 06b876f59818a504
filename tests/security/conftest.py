import pytest

from harness import configuration, run
from security.certificates import Authority
from security.issuer import Issuer


@pytest.fixture
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def other_authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def complaint(tmp_path):
    """What `flightgate check` says is wrong with the default configuration, after these changes."""

    def complaint(changes):
        (tmp_path / "flightgate.toml").write_text(configuration(changes))
        done = run("check", folder=tmp_path, check=False)
        assert done.returncode == 1
        return done.stderr

    return complaint
