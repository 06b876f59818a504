import pytest

from harness import configuration, fails, run


def refusal(folder, text, env=None, commands=("check", "serve")):
    """What each command says of this file. They must all fail, in the same words."""
    (folder / "flightgate.toml").write_text(text)
    results = [run(command, folder=folder, env=env, check=False) for command in commands]
    assert [result.returncode for result in results] == [1] * len(results)
    (message,) = {result.stderr for result in results}
    return message


def local(**settings):
    return {"backends": {"local": settings}}


def ana(**settings):
    return {"users": {"ana": settings}}


def test_check_accepts_a_good_file_and_writes_nothing(tmp_path):
    (tmp_path / "other.toml").write_text(configuration())
    assert "other.toml" in run("check", "--config", "other.toml", folder=tmp_path).stdout
    assert [file.name for file in tmp_path.iterdir()] == ["other.toml"]


def test_check_names_a_missing_file(tmp_path):
    refused = run("check", folder=tmp_path, check=False)
    assert refused.returncode == 1
    assert "flightgate.toml" in refused.stderr


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"limit": {"max_connections": 1}}, "limit"),
        ({"limits": {"max_conections": 1}}, "max_conections"),
        ({"limits": {"max_connections": "many"}}, "limits.max_connections"),
        ({"limits": {"max_connections": -1}}, "limits.max_connections"),
        ({"limits": {"wait_timeout": "soon"}}, "limits.wait_timeout"),
        ({"limits": {"query_timeout": -5}}, "limits.query_timeout"),
        ({"limits": {"max_set_aside": "a lot"}}, "limits.max_set_aside"),
        ({"listen": {"flight": "127.0.0.1"}}, "listen.flight"),
        ({"listen": {"admin": "127.0.0.1:99999"}}, "listen.admin"),
        ({"log": {"format": "xml"}}, "log.format"),
        (local(kind="oracle"), "backends.local.kind"),
        (local(kind=None), "backends.local.kind"),
        (local(alowed_paths=["data"]), "alowed_paths"),
        (local(allowed_paths="data"), "backends.local.allowed_paths"),
        (local(init_sql="SELECT ${NOT_SET}"), "NOT_SET"),
        (ana(role="owner"), "users.ana.role"),
        (ana(backends=["missing"]), "users.ana.backends"),
        (ana(roles={"missing": "reader"}), "users.ana.roles"),
        (ana(password_env=None), "users.ana"),
        (ana(password_env="NOT_SET"), "NOT_SET"),
        (ana(password_env=None, password_file="missing.txt"), "missing.txt"),
        (ana(password_env=None, password_hash="not a hash"), "users.ana.password_hash"),
        ({"backends": {"second": {"kind": "duckdb", "path": ":memory:"}}}, ".backends"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, config, key):
    message = refusal(tmp_path, configuration(config))
    assert key in message
    assert "flightgate.toml" in message


@pytest.mark.parametrize(
    ("variable", "key"),
    [("FLIGHTGATE_LIMITS__MAX_CONNECTIONS", "limits.max_connections"), ("FLIGHTGATE_LIMITS__TYPO", "typo")],
)
def test_a_bad_override_is_named_with_its_variable(tmp_path, variable, key):
    message = refusal(tmp_path, configuration(), {variable: "many"})
    assert key in message
    assert variable in message


def test_an_empty_password_is_refused(tmp_path):
    assert "users.ana" in refusal(tmp_path, configuration(), {"ANA_PASSWORD": ""})


def test_a_syntax_error_gives_its_line_but_not_the_secret_on_it(tmp_path):
    message = refusal(tmp_path, '[users.ana]\nrole = "admin"\npassword = "hush\n')
    assert "line 3" in message
    assert "hush" not in message


@pytest.mark.parametrize("door", ["flight", "admin"])
def test_an_address_beyond_loopback_needs_allow_plaintext(tmp_path, door):
    listen = {door: "0.0.0.0:0"}  # only checked, never served
    message = refusal(tmp_path, configuration({"listen": listen}), commands=["check"])
    assert f"listen.{door}" in message
    assert "allow_plaintext" in message

    (tmp_path / "flightgate.toml").write_text(configuration({"listen": listen | {"allow_plaintext": True}}))
    run("check", folder=tmp_path)


def test_only_variables_with_two_underscores_override_a_key(start):
    env = {
        "FLIGHTGATE_LIMITS__MAX_CONNECTIONS": "2000",
        "FLIGHTGATE_LIMITS__WAIT_TIMEOUT": "5m",
        "FLIGHTGATE_USERS__ANA__ROLE": "reader",
        "FLIGHTGATE_USERS__ANA__PASSWORD": "12345",
        "FLIGHTGATE_PORT": "tcp://127.0.0.1:1",  # as Kubernetes sets for a service of this name
        "FLIGHTGATE_LIMITS_MAX_USER_CONNECTIONS": "none",
    }
    gateway = start({"limits": {"max_connections": 5}}, env=env)
    status = gateway.status()
    assert (status["max_connections"], status["flight_max_connections"]) == (2000, 2000)
    with gateway.flight().login("ana", "12345") as session:
        assert session.get_options()["wait_timeout"] == 300
        with fails("PERMISSION_DENIED"):
            session.update("CREATE TABLE t (a INT)")
    gateway.assert_nothing_held()


def test_files_as_windows_saves_them_work_and_paths_start_at_the_configuration(start, tmp_path):
    home, elsewhere = tmp_path / "it's hère", tmp_path / "elsewhere"
    (home / "data").mkdir(parents=True)
    elsewhere.mkdir()
    (home / "data/in.csv").write_text("a\n5\n")
    for name, text in {
        "flightgate.toml": configuration(ana(password_env=None, password_file="ana.txt")),
        "ana.txt": "from a file\n",
    }.items():
        (home / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    gateway = start(folder=elsewhere, args=["--config", home / "flightgate.toml"])
    with gateway.flight().login("ana", "from a file") as session:
        assert session.value("FROM 'data/in.csv'") == 5
    assert (home / "local.duckdb").exists()
    assert list(elsewhere.iterdir()) == []
    gateway.assert_nothing_held()


def test_the_engine_takes_its_settings_and_its_start_up_sql(start):
    settings = local(
        memory_limit="512MiB",
        threads=1,
        init_sql="ATTACH ':memory:' AS lake; CREATE TABLE lake.t AS SELECT ${MOTTO} AS motto",
        session_sql="USE lake",
    )
    gateway = start(settings, env={"MOTTO": "it's; quoted"})
    with gateway.flight("rita") as rita:
        assert rita.value("FROM t") == "it's; quoted"
        assert rita.rows("SELECT current_setting('memory_limit'), current_setting('threads')") == [
            ("512.0 MiB", 1)
        ]
    gateway.assert_nothing_held()


@pytest.mark.parametrize(("key", "value"), [("init_sql", "SELEC 'hush'"), ("memory_limit", "plenty")])
def test_a_setting_that_the_engine_refuses_is_named(tmp_path, key, value):
    message = refusal(tmp_path, configuration(local(**{key: value})), commands=["serve"])
    assert key in message
    assert "hush" not in message
