"""What Berth asks of systemd and logind. A refusal raises OSError, with their words."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from berth.machine.files import read_text
from berth.machine.users import user_name

_MANAGER = "org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager"
_LOGIND = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"
_LOGIN = re.compile(r"(?m)^[0-9]+:(?:name=systemd)?:/user\.slice/user-([0-9]+)\.slice/([^/\n]+)")
_SECONDS = 30


class Login(NamedTuple):
    """Whose logout concerns a process."""

    uid: int
    is_session: bool
    """In a session's scope, as under ssh; or else under the user's manager, as on a desktop."""


def is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def own_login() -> Login | None:
    """None in a system service."""
    found = _LOGIN.search(read_text(Path("/proc/self/cgroup")))
    return Login(int(found[1]), found[2].startswith("session-")) if found else None


def logout_ends(login: Login) -> bool:
    """Whether it kills such a process, which is assumed if logind does not say."""
    if not login.is_session:
        return not lingers(login.uid)
    settings = "KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"
    try:
        answers = _call("busctl", "get-property", *_LOGIND.split(), *settings).splitlines()
    except OSError:
        return True
    only, excluded = (re.findall(r'"([^"]*)"', each) for each in answers[1:])
    name = user_name(login.uid)
    return name not in (excluded or ["root"]) and (name in only if only else "true" in answers[0])


def lingers(uid: int) -> bool:
    return Path("/var/lib/systemd/linger", user_name(uid)).exists()


def enable_lingering(uid: int) -> None:
    _call("loginctl", "--no-ask-password", "enable-linger", str(uid))


def move_to_scope(
    pid: int,
    unit: str,
    description: str,
    before: Sequence[str] = (),
    stop_signal: int = signal.SIGTERM,
) -> None:
    """A new scope, whose cgroup is delegated. It is root's or the user's manager's.

    At shutdown the units in `before` stop first.
    """
    properties = [
        ("PIDs", "au", 1, pid),
        ("Description", "s", description),
        ("Delegate", "b", "true"),
        ("KillSignal", "i", int(stop_signal)),
        ("TasksMax", "t", 2**64 - 1),
        ("CollectMode", "s", "inactive-or-failed"),
        ("Before", "as", len(before), *before),
        ("After", "as", 2, "local-fs.target", "remote-fs.target"),  # Jobs save as they end.
    ]
    manager = "--user" if os.geteuid() else "--system"
    words = [str(word) for each in properties for word in each]
    start = "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", str(len(properties))
    _call("busctl", manager, "call", *_MANAGER.split(), *start, *words, "0")
    deadline = time.monotonic() + _SECONDS
    while _call("systemctl", manager, "show", "--value", "--property=Job", unit).strip():
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    if f"/{unit}" not in read_text(Path(f"/proc/{pid}/cgroup")):
        raise OSError(f"systemd did not start {unit}")


def _call(*command: str) -> str:
    runtime = f"/run/user/{os.geteuid()}"
    # A desktop may have a bus of its own, on which there is no manager.
    env = {"XDG_RUNTIME_DIR": runtime, "DBUS_SESSION_BUS_ADDRESS": f"unix:path={runtime}/bus"}
    try:
        done = subprocess.run(
            command,
            env=env | {"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} does not answer") from None
    if done.returncode:
        raise OSError(done.stderr.strip() or f"{command[0]} failed")
    return done.stdout
