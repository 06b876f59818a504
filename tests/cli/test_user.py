import stat
import tomllib

import pytest

from harness import configuration, fails, run

COMMENTED = "# About this file.\n" + configuration().replace(
    '[users.ana]\nrole = "writer"', '# About Ana.\n[users.ana]\nrole  =  "writer" # About her role.'
)


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "gateway/flightgate.toml"
    file.parent.mkdir()
    file.write_text(COMMENTED)
    file.chmod(0o640)
    return file


def user(file, *args, password=None, check=True):
    stdin = ["--password-stdin"] if password is not None else []
    return run("user", *args, *stdin, folder=file.parent, stdin=password or "", check=check)


def users(file):
    return tomllib.loads(file.read_text(encoding="utf-8-sig"))["users"]


def test_an_added_user_logs_in_with_their_role(start, file):
    user(file, "add", "carl", "--role", "writer", "--backend", "local", password="new sëcret\n")
    user(file, "add", "d.o'hara@example", password="other\r\n")
    assert users(file)["carl"]["password_hash"].startswith("$argon2id$")
    assert "sëcret" not in file.read_text()

    gateway = start(folder=file.parent, args=[])
    with gateway.flight().login("carl", "new sëcret") as carl:
        carl.update("CREATE TABLE t (a INT)")
        with fails("UNAUTHENTICATED"):
            gateway.flight().login("carl", "other")
    with gateway.flight().login("d.o'hara@example", "other") as reader, fails("PERMISSION_DENIED"):
        reader.update("DROP TABLE t")
    gateway.assert_nothing_held()


def test_passwd_replaces_any_form_of_the_old_password(start, file):
    user(file, "passwd", "ana", password="changed")
    assert set(users(file)["ana"]) == {"role", "password_hash"}
    assert '# About Ana.\n[users.ana]\nrole  =  "writer" # About her role.' in file.read_text()

    gateway = start(folder=file.parent, args=[])
    gateway.flight().login("ana", "changed").close()
    with fails("UNAUTHENTICATED"):
        gateway.flight("ana")
    gateway.assert_nothing_held()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_adding_and_removing_a_user_keeps_the_comments_and_the_mode(file, encoding, newline):
    file.write_text(COMMENTED, encoding=encoding, newline=newline)
    user(file, "add", "carl", password="secret")
    assert "carl" in users(file)
    user(file, "remove", "carl")
    assert file.read_text(encoding="utf-8-sig") == COMMENTED
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    assert list(file.parent.iterdir()) == [file]


def test_list_shows_names_and_roles_but_no_secret(file):
    user(file, "add", "carl", password="secret")
    listing = user(file, "list").stdout
    for name, role in {"admin": "admin", "ana": "writer", "carl": "reader"}.items():
        assert any(name in line.split() and role in line.split() for line in listing.splitlines())
    assert "argon2" not in listing
    assert "sesame" not in listing


@pytest.mark.parametrize(
    ("args", "password", "words"),
    [
        (["add", "ana"], "secret", "ana"),
        (["add", "carl"], "\n", "empty"),
        (["add", "carl"], None, "--password-stdin"),
        (["add", "with:colon"], "secret", "colon"),
        (["add", "carl", "--role", "owner"], "secret", "owner"),
        (["add", "carl", "--backend", "missing"], "secret", "missing"),
        (["passwd", "nobody"], "secret", "nobody"),
        (["remove", "admin"], None, "last admin"),
        (["remove", "nobody"], None, "nobody"),
    ],
)
def test_a_bad_change_is_explained_and_leaves_the_file_as_it_was(file, args, password, words):
    refused = user(file, *args, password=password, check=False)
    assert refused.returncode != 0
    assert words in refused.stderr
    assert file.read_text() == COMMENTED


def test_an_admin_can_be_removed_once_there_is_another(file):
    user(file, "add", "carl", "--role", "admin", password="secret")
    user(file, "remove", "admin")
    assert "admin" not in users(file)


def test_an_edit_is_said_to_be_in_force_only_if_the_gateway_uses_that_file(gateway):
    (gateway.folder / "copy.toml").write_text(configuration())
    (gateway.folder / "link.toml").symlink_to(gateway.config_file)
    said = gateway.cli("user", "remove", "bob", "--config", "copy.toml").stderr
    assert said.startswith(f"Not in force: the gateway uses another file. It read {gateway.config_file}")
    gateway.flight("bob").close()
    said = gateway.cli("user", "remove", "bob", "--config", "link.toml").stderr
    assert said == f"The gateway has reloaded {gateway.config_file}.\n"
    with fails("UNAUTHENTICATED"):
        gateway.flight("bob")
    gateway.assert_nothing_held()
