"""`berth run` with the usual flags and a daemon that is up, without loading Click or msgspec.

Anything else goes to `cli.run`: before the job is sent as a command line, and afterwards as the
same request, which the daemon knows again by its token. So no error is worded here.
"""

from __future__ import annotations

import os
import sys

from berth.formats.slurm.search import HEAD_BYTES, WRAPPERS
from berth.host.client import streams
from berth.host.client.naming import default_name
from berth.host.ipc.wire import VERSION, Wire
from berth.host.storage import location
from berth.machine import caller
from berth.machine.sockets import connect, peer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SWITCHES = {"-q": "quiet", "--quiet": "quiet", "-d": "detach", "--detach": "detach"}
_FIELDS = {
    **dict.fromkeys(("-c", "--cpus"), "cpus"),
    **dict.fromkeys(("-g", "--gpus"), "gpus"),
    **dict.fromkeys(("-m", "--memory"), "memory"),
    **dict.fromkeys(("-t", "--time"), "time_limit"),
    **dict.fromkeys(("-n", "--name"), "name"),
}
_UTF16_MARKS = b"\xff\xfe", b"\xfe\xff"


class Unusual(Exception):
    """It is left to `cli.run`."""


def run(arguments: list[str]) -> int | None:
    """The exit status, or None if nothing was done."""
    try:
        for stream in range(3):
            os.fstat(stream)
        request, quiet = request_for(arguments)
        wire = _connect()
    except (Unusual, ValueError, OSError):
        return None
    try:
        return _submit(wire, request, quiet)
    except (Unusual, OSError, KeyboardInterrupt, streams.Left) as trouble:
        from berth.cli.run import take_over

        return take_over(request, quiet, trouble)


def request_for(arguments: list[str]) -> tuple[dict[str, Any], bool]:
    """A `protocol.Submit`, and whether to be quiet."""
    argv, given = list(arguments), {}
    while argv and argv[0].startswith("-") and (word := argv.pop(0)) != "--":
        flag, equals, text = word.partition("=") if word.startswith("--") else (word, "", "")
        if word in _SWITCHES:
            given[_SWITCHES[word]] = ""
        elif flag in _FIELDS and argv:
            given[_FIELDS[flag]] = text if equals else argv.pop(0)
        else:
            raise Unusual
    if not argv or "BERTH_ON_END" in os.environ or _may_be_batch(argv):
        raise Unusual
    quiet, attached = given.pop("quiet", None) is not None, given.pop("detach", None) is None
    if not _is_plain(name := given.pop("name", "") or default_name(argv[0])):
        raise Unusual
    resources = {field: _amount(field, text) for field, text in given.items()}
    program = {
        "stages": [[{"argv": list(map(os.fsencode, argv)), "folder": os.getcwdb()}]],
        "env": caller.variables(),
        "umask": caller.umask(),
        "limits": caller.soft_limits(),
        "terminal": attached and streams.has_terminal(),
    }
    job = {"spec": {"name": name, "ask": resources, "attached": attached}, "program": program}
    return {"type": "Submit", "token": os.urandom(12).hex(), "new_jobs": [job]}, quiet


def _amount(field: str, text: str) -> float:
    if field == "memory":
        from berth.model.sizes import size

        return size(text)
    if field == "time_limit":
        from berth.model.times import duration

        return duration(text)
    if not (field == "cpus") <= int(text) < 2**31:
        raise Unusual
    return int(text)


def _may_be_batch(argv: list[str]) -> bool:
    program = os.path.basename(argv[0])
    if program in WRAPPERS:
        return True
    words = argv[1:] if program.endswith("sh") or program.startswith("python") else []
    operand = next(filter(os.path.isfile, words), "")
    for path in (argv[0], operand, *(os.path.join(each, argv[0]) for each in os.get_exec_path())):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                head = file.read(HEAD_BYTES)
            if b"#SBATCH" in head or head.startswith(_UTF16_MARKS):
                return True
    return False


def _connect() -> Wire:
    folder = location.find()
    if location.is_shared(location.of_machine()) and not location.is_shared(folder):
        raise Unusual
    if (connection := connect(os.path.join(folder, location.SOCKET))) is None:
        raise Unusual
    if peer(connection)[1] not in (0, os.geteuid()):
        connection.close()
        raise Unusual
    return Wire(connection)


def _ask(wire: Wire, request: dict[str, Any], answer: str) -> dict[str, Any]:
    wire.send({"version": VERSION, "request": request})
    while (reply := wire.receive()) and reply["type"] == "Notice":
        _tell(reply["text"])
    if not reply or reply["type"] != answer:
        raise Unusual
    return reply


def _submit(wire: Wire, request: dict[str, Any], quiet: bool) -> int:
    with wire.socket:
        accepted = _ask(wire, request, "Accepted")
    for warning in accepted["warnings"]:
        _tell(warning, "warning:", 33)
    (job,) = accepted["jobs"]
    if not request["new_jobs"][0]["spec"]["attached"]:
        os.write(1, b"%d\n" % job)
        return 0
    with (wire := _connect()).socket:
        started = _ask(wire, {"type": "Attach", "ref": [job, None]}, "Started")
        if not quiet:
            _tell(f"job {job} runs on {started['description']}")
        raw = started["terminal"] and streams.has_terminal()
        if (outcome := streams.Session(wire, raw, _tell, str(job)).run()) is None:
            raise Unusual
    if outcome["note"]:
        _tell(f"job {job} {outcome['state']}: {outcome['note']}")
    return int(outcome["status"])


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _tell(text: str, label: str = "berth:", colour: int = 36) -> None:
    if not _is_plain(text):
        from berth.cli.common.terminal import safe

        text = safe(text)
    if os.isatty(2) and not os.environ.get("NO_COLOR"):
        label = f"\x1b[{colour}m{label}\x1b[0m"
    print(label, text, file=sys.stderr, flush=True)
