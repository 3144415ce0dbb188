"""Who is asking, by the kernel's word and never the client's; and which other daemons there are."""

import array
import grp
import os
import pwd
import re
import socket
from contextlib import suppress
from pathlib import Path

from berth.host.jobs.values import Identity
from berth.machine.sockets import peer

_SO_PEERGROUPS = 59
_MOST_OPTION_BYTES = 1024
_ADVERTISED = re.compile(rb"@berth-daemon-([0-9]+)-([0-9]+)$", re.MULTILINE)


def identify(connection: socket.socket) -> Identity:
    _, uid, gid = peer(connection)
    name = user_name(uid)
    try:
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MOST_OPTION_BYTES)
        groups = array.array("I", packed).tolist()
    except OSError:  # It has more groups than Python can ask for.
        groups = os.getgrouplist(name, gid)
    names = []
    for group in dict.fromkeys((gid, *groups)):
        with suppress(KeyError):
            names.append(grp.getgrgid(group).gr_name)
    return Identity(uid, gid, tuple(groups), name, tuple(names))


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def advertise() -> socket.socket:
    """A name that other daemons can see, and that goes with this process. It accepts nothing."""
    marker = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        marker.bind(f"\0berth-daemon-{os.geteuid()}-{os.getpid()}")
    return marker


def other_daemon_warnings() -> tuple[str, ...]:
    try:
        found = _ADVERTISED.findall(Path("/proc/net/unix").read_bytes())
    except OSError:
        return ()
    others = [f"{user_name(int(uid))}, pid {int(p)}" for uid, p in found if int(p) != os.getpid()]
    if not others:
        return ()
    return (
        f"another Berth daemon runs here ({'; '.join(others)}), and may give out the same cores"
        " and cards; `sudo berth daemon install` sets up one for everyone",
    )
