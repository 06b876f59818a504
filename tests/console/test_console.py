"""The web console, in headless Chromium."""

import functools
import json
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import SLOW, basic, in_background, password, require_tool

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    chromium = require_tool("chromium-headless-shell", "apt-get install chromium-headless-shell")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def console(browser):
    """Opens a gateway's console. It must raise no error, break no policy, and call no other address."""
    context = browser.new_context(http_credentials={"username": "admin", "password": password("admin")})
    problems = []

    def open_console(gateway):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "ERR_CONNECTION" in line.text or problems.append(line.text))
        page.on("request", lambda call: call.url.startswith(gateway.admin_url) or problems.append(call.url))
        page.goto(gateway.admin_url)
        expect(page.locator("#link")).to_have_text("Live")
        return page

    yield open_console
    context.close()
    assert problems == []


def row(page, session_id):
    return page.locator(f"#sessions tr[data-key='{session_id}']")


def run_slowly(gateway, client, sql=SLOW):
    session_id, running = client.id(), in_background(client.rows, sql)
    gateway.wait_until_running(session_id)
    return session_id, running


def call(gateway, path, body=None, user="admin", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    login = {"authorization": basic(user, password(user))} if user else {}
    data = None if body is None else json.dumps(body).encode()
    try:
        return urlopen(
            Request(gateway.admin_url + path, data, {"content-type": "application/json"} | login | headers)
        )
    except HTTPError as error:
        return error


def test_an_operator_finds_a_session_kills_it_and_sees_it_go(gateway, console):
    with gateway.flight("bob"):
        session_id, running = run_slowly(gateway, gateway.flight("ana"))
        page = console(gateway)
        expect(page.locator("#sessions tr")).to_have_count(2)
        page.get_by_label("Filter sessions").fill("SUM(HASH")
        expect(page.locator("#sessions code")).to_have_text([SLOW])
        expect(row(page, session_id).locator("progress")).to_be_visible()
        row(page, session_id).get_by_role("button", name="Kill").click()
        expect(page.get_by_role("dialog")).to_contain_text(f"Kill session {session_id} of ana?")
        page.get_by_role("dialog").get_by_role("button", name="Kill").click()
        expect(page.get_by_text("No session matches.")).to_be_visible()
        expect(page.locator("#endings li").first).to_contain_text("killed by admin")
        assert "killed by admin" in str(running.exception(10))
    gateway.assert_nothing_held()


def test_the_keyboard_alone_cancels_a_statement_and_escape_backs_out_of_a_kill(gateway, console):
    with gateway.flight("bob"), gateway.flight("ana") as client:
        session_id, running = run_slowly(gateway, client)
        page = console(gateway)
        page.keyboard.type("/ana")
        expect(page.locator("#sessions tr")).to_have_count(1)
        page.keyboard.press("ArrowDown")
        expect(page.locator("#statement")).to_have_text(SLOW)
        for key in ("c", "Enter"):
            page.keyboard.press(key)
        assert "cancelled by admin" in str(running.exception(10))
        expect(row(page, session_id)).to_contain_text("Idle")
        for key in ("x", "Escape", "Escape", "Escape"):
            page.keyboard.press(key)
        expect(page.locator("#sessions tr")).to_have_count(2)
        assert client.id() == session_id
    gateway.assert_nothing_held()


def test_a_paused_backend_queues_statements_until_it_is_resumed(gateway, console):
    with gateway.flight("ana") as client:
        assert client.value("SELECT 1") == 1
        page = console(gateway)
        page.get_by_role("button", name="Pause").click()
        page.keyboard.press("Enter")
        expect(page.locator("#backends")).to_contain_text("Paused")
        waiting = in_background(client.value, "SELECT 42")
        page.get_by_role("radio", name="Queued").check()
        expect(page.locator("#sessions code")).to_have_text(["SELECT 42"])
        page.get_by_role("button", name="Resume").click()
        assert waiting.result(10) == 42
    gateway.assert_nothing_held()


def test_sql_and_names_stay_text(start, console):
    markup = "<img src=x onerror=alert(1)>"
    gateway = start({"users": {markup: {"password": password(markup)}}})
    sql = f"{SLOW} WHERE '</code><script>alert(2)</script>\u202e' > ''"
    with gateway.flight(markup) as client:
        session_id, _ = run_slowly(gateway, client, sql)
        page = console(gateway)
        row(page, session_id).get_by_text(markup).click()
        expect(page.locator("#statement")).to_have_text(sql.replace("\u202e", "\ufffd"))
        page.locator("#users").get_by_role("button", name=markup).click()
        expect(page.locator("#only")).to_contain_text(markup)
        expect(page.locator("main img, main script, aside img")).to_have_count(0)
    gateway.assert_nothing_held()


def test_a_refresh_keeps_rows_and_selected_text_and_a_lost_gateway_shows(gateway, console):
    session_id = gateway.flight("ana").id()
    page = console(gateway)
    row(page, session_id).get_by_text("ana").evaluate("cell => getSelection().selectAllChildren(cell)")
    run_slowly(gateway, gateway.flight("bob"))
    expect(page.locator("#sessions .name")).to_have_text(["bob", "ana"])
    assert page.evaluate("getSelection().toString()") == "ana"
    gateway.close()
    expect(page.locator("#link")).to_have_text("No answer")


def test_the_gateway_limits_and_filters_the_list(start, console):
    gateway = start({"limits": {"max_user_connections": 300}})
    client = gateway.flight()
    for _ in range(250):
        client.login("ana", password("ana"))
    gateway.flight("bob")
    assert len(json.load(call(gateway, "/console/overview", {"limit": 1000}))["listing"]["sessions"]) == 200
    page = console(gateway)
    expect(page.locator("#matched")).to_have_text("first 200 of 251")
    expect(page.locator("#users li").first).to_contain_text("250 of 300")
    page.get_by_label("Filter sessions").fill("bob")
    expect(page.locator("#sessions .name")).to_have_text(["bob"])


@pytest.mark.parametrize("user", [None, "ana"])
def test_only_an_admin_gets_in(shared_gateway, user):
    for path, body in [("/", None), ("/console/overview", {}), ("/console/pause", {"backend": "local"})]:
        reply = call(shared_gateway, path, body, user)
        assert (reply.status, reply.headers["www-authenticate"][:5]) == (401, "Basic")


def test_the_page_allows_no_inline_script_and_no_frame(shared_gateway):
    policy = call(shared_gateway, "/").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"content_type": "text/plain"}, 415),
        ({"origin": "http://gateway.test", "host": "gateway.test"}, 200),
    ],
)
def test_an_action_must_come_from_the_page_itself(shared_gateway, headers, status):
    assert call(shared_gateway, "/console/resume", {"backend": "local"}, **headers).status == status


def test_another_site_cannot_use_the_browsers_saved_login(gateway, console, tmp_path):
    (tmp_path / "index.html").write_text("<title>Another site</title>")
    with HTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other = console(gateway).context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}")
        send = """([url, bytes]) => fetch(url,
            {method: "POST", mode: "no-cors", credentials: "include", body: new Uint8Array(bytes)})"""
        for path, body in [
            ("/console/pause", b'{"backend": "local"}'),
            ("/flightgate.admin.v1.Admin/Pause", b"\0\0\0\0\x07\x0a\x05local"),
        ]:
            with other.expect_response(gateway.admin_url + path) as reply:
                other.evaluate(send, [gateway.admin_url + path, list(body)])
            assert reply.value.status == 403
        site.shutdown()
    assert not gateway.status()["backends"][0]["paused"]
