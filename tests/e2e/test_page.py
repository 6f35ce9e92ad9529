"""The page at /, in a real browser. Each test leaves a screenshot in its temporary folder."""

import json

import pytest
from support.browser import Browser
from support.daemon import Daemon, wait_for
from support.scripted_model import scripted_model
from support.timed_model import TIMED, sparse_model

MARKUP = '<script>document.title = "ran"</script> <img src=x onerror="document.title = 1">'
REPLY = [
    "<think>Let me see.</think>",
    f"**Bold**, and {MARKUP}\n\n",
    "[good](https://page.invalid/) [bad](javascript:alert(1)) ![far](https://page.invalid/a.png)",
    "\n\n```\n" + "a < b; " * 30 + "\n```",
]


@pytest.fixture(scope="module")
def shared_browser():
    with Browser() as started:
        yield started


@pytest.fixture
def browser(shared_browser, tmp_path):
    yield shared_browser
    shared_browser.save_screenshot(tmp_path / "page.png")
    shared_browser.open("about:blank")
    assert shared_browser.complaints == []


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    scripted_model(scripts={"hello": REPLY}).save(folder / "marker.gguf")
    scripted_model().save(folder / "plain.gguf")
    (folder / "keys").write_text("right\n")
    (folder / "diemux.toml").write_text(
        'api_key_file = "keys"\n[[model]]\nsource = "marker.gguf"\ndies = 2\n'
        '[[model]]\nsource = "plain.gguf"\npreload = false\n'
    )
    with Daemon("--config", folder / "diemux.toml", "--listen", 0) as started:
        yield started


def log_in(browser, daemon, **size):
    browser.open(f"http://127.0.0.1:{daemon.port}/", **size)
    wait_for(lambda: browser.texts("#login") or browser.texts(".card"), "the first answer")
    if browser.texts("#login"):
        browser.enter("#key", "right")
    browser.wait_for_text("#health", "ok")


def test_a_wrong_key_is_refused_and_the_right_one_shows_the_rig(browser, daemon):
    browser.open(f"http://127.0.0.1:{daemon.port}/")
    browser.wait_for_text("#login", "needs a key")
    browser.enter("#key", "wrong")
    browser.wait_for_text("#wrong-key", "not one of its keys")
    assert browser.texts(".card") == []
    browser.enter("#key", "right")
    browser.wait_for_text(".card", "layers 1–1")
    assert browser.texts("#login") == []
    assert len(browser.texts(".die")) == 2 * len(browser.texts(".card"))

    report = json.dumps(daemon.call("/rig")[1])
    assert ".gguf" not in report and "pid" not in report
    assert daemon.call("/rig", tcp=True)[0] == 401


def test_a_reply_is_markdown_and_its_html_stays_text_on_a_phone(browser, daemon):
    log_in(browser, daemon, width=360, height=700)
    browser.enter("#draft", "Say <b>something</b>")
    browser.wait_for_text(".assistant .note", "tokens/s")
    browser.wait_for_text(".assistant pre", "a < b")
    assert browser.texts(".user .text") == ["Say <b>something</b>"]
    assert browser.texts(".assistant strong") == ["Bold"]
    assert MARKUP in browser.texts(".assistant .text")[0]
    assert browser.evaluate("document.querySelectorAll('#turns :is(script, img, b)').length") == 0
    assert browser.evaluate("document.title") == "diemux"
    links = browser.evaluate("[...document.querySelectorAll('#turns a')].map(a => a.href)")
    assert links == ["https://page.invalid/", "", "https://page.invalid/a.png"]
    assert browser.texts("details") == ["Reasoning"]
    browser.click("summary")
    assert "Let me see." in browser.texts("details")[0]
    assert browser.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_edited_question_goes_to_another_model(browser, daemon):
    log_in(browser, daemon)
    browser.enter("#draft", "One")
    browser.wait_for_text(".assistant .note", "marker: ")
    browser.click(".edit")
    browser.evaluate("document.getElementById('model').value = 'plain'")
    browser.enter("#draft", " more")
    browser.wait_for_text(".assistant .text", "Hello there.")
    assert browser.texts(".turn .text") == ["One more", "Hello there."]


def test_stop_ends_the_request_of_a_page_without_a_key(browser, tmp_path):
    model = sparse_model(tmp_path, layers=4)
    with Daemon("--model", model, "--dies", 2, "--listen", 0, rig=TIMED) as daemon:
        log_in(browser, daemon)
        browser.enter("#draft", "Go on")
        wait_for(lambda: daemon.status()["models"][0]["generated_tokens"], "the reply to begin")
        browser.wait_for_text(".model", "1 running")
        browser.click("#stop")
        browser.wait_for_text(".assistant .note", "Stopped")
        browser.wait_for_text(".model", "0 running")
        assert "abandoned" in daemon.log()


def test_a_page_from_elsewhere_can_use_a_key(browser, daemon, tmp_path):
    with Daemon(scripted_model().save(tmp_path / "m.gguf"), "--listen", 0) as keyless:

        def status(origin, target, key):
            browser.open(f"http://127.0.0.1:{origin.port}/health")
            request = (
                f"'http://127.0.0.1:{target.port}/v1/models', {{headers: {{'x-api-key': '{key}'}}}}"
            )
            return browser.evaluate(f"fetch({request}).then(r => r.status, () => 'blocked')")

        assert [status(keyless, daemon, key) for key in ("right", "wrong")] == [200, 401]
        assert status(daemon, keyless, "any") == "blocked"
