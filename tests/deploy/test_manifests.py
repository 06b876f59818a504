"""The files in deploy/ and .github/, held to their own validators and to the real gateway."""

import json
import re
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.request import Request, urlopen

import yaml

from harness import BINARY, ROOT, require_tool

DEPLOY = ROOT / "deploy"
TOOLS = Path(sys.executable).parent


def passes(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def promtool(*args, **options):
    return passes(require_tool("promtool", "apt-get install prometheus"), *args, **options)


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
    return [
        target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]
    ]


def test_the_unit_is_valid_and_hardened(tmp_path):
    analyze = require_tool("systemd-analyze", "apt-get install systemd")
    unit = tmp_path / "flightgate.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/flightgate/bin/flightgate", str(BINARY)))
    # An unknown key is only a warning.
    assert unit.name not in passes(analyze, "verify", unit)
    passes(analyze, "security", "--offline=true", "--threshold=15", unit)


def test_the_dockerfile_is_valid_and_does_not_run_as_root():
    passes(TOOLS / "hadolint", "deploy/Dockerfile")
    assert re.findall(r"^USER (\d+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE) == ["65532"]


def test_the_workflows_are_valid():
    go = require_tool("go", "https://go.dev/doc/install")
    passes(
        go, "run", "github.com/rhysd/actionlint/cmd/actionlint@v1.7.12", "-shellcheck", TOOLS / "shellcheck"
    )


def test_the_manifests_are_valid():
    printed = passes(TOOLS / "kubernetes-validate", "--strict", "deploy/kubernetes.yaml")
    assert printed.count("passed for resource") == 5, printed


def test_the_manifests_configuration_starts_and_answers_its_probes(start, tls, tmp_path):
    objects = {each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    text = objects["ConfigMap"]["data"]["flightgate.toml"]
    for secret in re.findall(r"/etc/flightgate/secrets/([\w-]+)", text):
        (tmp_path / secret).write_text(f"the-{secret}")
    text = re.sub("/etc/flightgate/secrets|/var/lib/flightgate", str(tmp_path), text)
    text = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", text.replace("/etc/flightgate/tls", str(tls)))
    config = tmp_path / "flightgate.toml"
    config.write_text(text.replace("warehouse.example.com:8070", f"127.0.0.1:{start().flight_port}"))
    gateway = start(args=["--config", config])

    trust = ssl.create_default_context(cafile=tls / "ca.pem")
    (container,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        get = container[probe]["httpGet"]
        url = f"{get['scheme']}://127.0.0.1:{gateway.admin_port}{get['path']}"
        assert urlopen(url, context=trust).status == 200
    scraper = {"authorization": "Bearer the-metrics-token", "x-forwarded-for": "127.0.0.2"}
    assert urlopen(Request(f"{gateway.admin_url}/metrics", headers=scraper), context=trust).status == 200


def test_the_alerts_are_valid_and_fire():
    promtool("check", "rules", "deploy/alerts.yaml")
    promtool("test", "rules", "tests/deploy/alerts_test.yaml")


def test_the_dashboards_queries_are_valid(tmp_path):
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(dashboard_queries())]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_every_metric_and_label_that_they_name_is_served(gateway):
    with gateway.flight("ana") as client:
        client.value("SELECT 1")
    gateway.cli("sql", env={"FLIGHTGATE_PASSWORD": "wrong"}, check=False)
    gateway.assert_nothing_held()
    page = urlopen(f"{gateway.admin_url}/metrics").read().decode()
    named = (DEPLOY / "alerts.yaml").read_text() + (DEPLOY / "grafana.json").read_text()
    assert set(re.findall(r"flightgate_\w+", named)) <= set(
        re.findall(r"^flightgate_\w+", page, re.MULTILINE)
    )
    groupings = re.findall(r"(?:by|without) \(([^)]*)\)", named) + re.findall(r"\$labels\.(\w+)", named)
    labels = {label for grouping in groupings for label in grouping.split(", ")}
    assert labels - {"instance"} <= set(re.findall(r'(\w+)="', page))
