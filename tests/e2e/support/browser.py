"""A headless Chromium that reaches only loopback, driven by its own protocol over two pipes."""

import base64
import json
import os
import select
import subprocess
import tempfile
from contextlib import ExitStack

from support.daemon import PATIENCE_S, wait_for
from support.debian import program

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]
DEFAULT_FONT = (
    '<match><edit name="family" mode="append"><string>DejaVu Sans</string></edit></match>'
)


class Browser:
    """`complaints` gathers uncaught exceptions and breaches of the content security policy."""

    def __enter__(self):
        command = program("usr/lib/chromium/chromium", "chromium")
        self.stack = ExitStack()
        home = self.stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        root = command[-1].removesuffix("/usr/lib/chromium/chromium")
        command[1] += f":{root}/usr/lib/x86_64-linux-gnu/pulseaudio"  # To the libraries' path.
        with open(f"{home}/fonts.conf", "w") as fonts:
            folders = f"<dir>{root}/usr/share/fonts</dir><dir>/usr/share/fonts</dir>"
            fonts.write(
                f"<fontconfig>{folders}{DEFAULT_FONT}<cachedir>{home}</cachedir></fontconfig>"
            )
        # It reads descriptor 3 and writes descriptor 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", *command, *FLAGS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"PATH": "/usr/bin:/bin", "HOME": home, "FONTCONFIG_FILE": f"{home}/fonts.conf"},
        )
        self.stack.enter_context(self.process)
        self.stack.callback(self.process.terminate)
        self.pending, self.sent, self.session, self.complaints = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")
        self.call("Log.enable")
        return self

    def __exit__(self, *_):
        self.stack.close()

    def call(self, method, **params):
        self.sent += 1
        request = {"id": self.sent, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self.sent:
            is_breach = message.get("params", {}).get("entry", {}).get("source") == "security"
            if is_breach or message.get("method") == "Runtime.exceptionThrown":
                self.complaints.append(message["params"])
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self.pending:
            assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], "no answer"
            piece = os.read(self.process.stdout.fileno(), 1 << 16)
            assert piece, "the browser has ended"
            self.pending += piece
        message, _, self.pending = self.pending.partition(b"\0")
        return json.loads(message)

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, url, width=1100, height=640):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=url)
        is_there = f"location.href == {json.dumps(url)} && document.readyState == 'complete'"
        wait_for(lambda: self.evaluate(is_there), "the page")

    def texts(self, selector):
        """Of the matching elements that can be seen."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => e.innerText)")

    def wait_for_text(self, selector, text):
        wait_for(lambda: any(text in seen for seen in self.texts(selector)), f"{text} to show")

    def click(self, selector):
        assert self.texts(selector), selector
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def enter(self, selector, text):
        """Types into a field, and presses Enter."""
        self.evaluate(f"document.querySelector({json.dumps(selector)}).focus()")
        self.call("Input.insertText", text=text)
        key = {"key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}
        self.call("Input.dispatchKeyEvent", type="keyDown", **key)

    def save_screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
