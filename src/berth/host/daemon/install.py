"""Setting up one daemon for all of a machine's users."""

import os
import subprocess
import sys
from pathlib import Path
from typing import IO

from berth.host.jobs.values import HostError
from berth.host.storage.home import Home
from berth.host.storage.location import SHARED_HOME
from berth.machine.writing import OutputFile
from berth.model.words import strerror

UNIT_PATH = "etc/systemd/system/berth.service"

_DESCRIPTION = "Description=Berth, the job queue of this machine"
_UNIT = """\
[Unit]
{description}
After=local-fs.target remote-fs.target nss-user-lookup.target
After=nvidia-persistenced.service dbus.service

[Service]
ExecStart="{python}" -P -m berth daemon serve
Environment=BERTH_HOME={home}
Restart=on-failure
# Jobs outlive the daemon, which adopts them when it starts again.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
LimitMEMLOCK=infinity
# Jobs run in a scope, berth-jobs-*.scope, that the daemon has systemd delegate to it. Those of an
# earlier Berth are in this unit's slice, which must keep its controllers until they have ended.
Delegate=cpuset memory

[Install]
WantedBy=multi-user.target
"""


def install(root: Path | None) -> list[Path]:
    """Returns what it wrote. Below another `root`, as for an image, nothing is started."""
    if root is None and os.geteuid() != 0:
        raise HostError("only root can install the shared daemon; use sudo")
    top = root or Path("/")
    home, unit = Home(top / SHARED_HOME.lstrip("/")), top / UNIT_PATH
    python = sys.executable.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    try:
        unit.parent.mkdir(parents=True, exist_ok=True)
        with OutputFile(str(unit), "the daemon's unit", _is_unit).writing() as file:
            text = _UNIT.format(description=_DESCRIPTION, python=python, home=SHARED_HOME)
            file.write(os.fsencode(text))
            home.path.mkdir(parents=True, exist_ok=True)
            home.path.chmod(0o711)
        if root is None:
            _systemctl("daemon-reload")  # Without systemd it fails here, and no client is misled.
        home.shared_mark.touch()
        if root is None:
            _systemctl("enable", "berth")
            _systemctl("restart", "berth")
    except OSError as error:
        cause = f"{error.filename or unit}: {strerror(error)}"
        raise HostError(f"the shared daemon cannot be installed: {cause}") from None
    return [home.path, unit]


def _is_unit(file: IO[bytes]) -> bool:
    return _DESCRIPTION.encode() in file.read(1 << 16).splitlines()


def _systemctl(*arguments: str) -> None:
    result = subprocess.run(["systemctl", *arguments], capture_output=True, text=True)
    if result.returncode:
        raise HostError(f"`systemctl {' '.join(arguments)}` failed: {result.stderr.strip()}")
