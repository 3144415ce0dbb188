"""The system's Firefox, driven through Marionette, its own remote protocol."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.support.processes import wait_for

ENTER, PAGE_DOWN = "\ue007", "\ue00f"

# Marionette turns off updates and telemetry. Whatever is left has no address to go to.
_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "fission.autostart": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    def __init__(self, connection):
        self._connection, self._replies = connection, connection.makefile("rb")
        self._read()
        self._ask("NewSession")

    def goto(self, url):
        self._ask("Navigate", url=url)

    def back(self):
        self._ask("Back")

    def evaluate(self, expression):
        return self._ask("ExecuteScript", script=f"return {expression}", args=[])["value"]

    def until(self, expression):
        wait_for(expression, lambda: self.evaluate(expression))

    def shows(self, selector, text):
        self.until(f"document.querySelector({selector!r})?.textContent.includes({text!r})")

    def click(self, selector):
        self.until(f"!!document.querySelector({selector!r})")
        [element] = self._ask("FindElement", using="css selector", value=selector)["value"].values()
        self._ask("ElementClick", id=element)

    def type(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._ask("PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def resize(self, width, height):
        self._ask("SetWindowRect", width=width, height=height)

    def _ask(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._connection.sendall(b"%d:%b" % (len(message), message))
        _, _, error, result = self._read()
        assert error is None, error["message"]
        return result

    def _read(self):
        length = b"".join(iter(lambda: self._replies.read(1) or b":", b":"))
        return json.loads(self._replies.read(int(length)))


@contextmanager
def firefox(profile):
    path = os.environ.get("BERTH_FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "install firefox-esr, or set BERTH_FIREFOX to a Firefox"
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    env = os.environ | {"HOME": str(profile), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    with subprocess.Popen(command, env=env, **quiet) as process:
        try:
            port = profile / "MarionetteActivePort"
            wait_for("Firefox to listen", lambda: port.exists() and port.read_text().strip())
            address = "127.0.0.1", int(port.read_text())
            with socket.create_connection(address, timeout=60) as connection:
                yield Firefox(connection)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
