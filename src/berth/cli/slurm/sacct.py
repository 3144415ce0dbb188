"""`sacct`."""

import getpass
import re
import time
from collections.abc import Sequence
from datetime import date, datetime

from berth.cli.common import terminal
from berth.cli.slurm import common
from berth.cli.slurm.fields import FIELDS
from berth.formats.slurm.options import Syntax
from berth.host.jobs.selection import Selection

_SYNTAX = Syntax(
    """a/allusers X/allocations b/brief delimiter= E/endtime= o/format= fields= h/help j/jobs=
    name= n/noheader p/parsable P/parsable2 S/starttime= s/state= u/user= V/version""",
    {"fields": "format"},
)
_USAGE = f"""
Usage: sacct [-j JOBS] [-u USERS | -a] [--name NAMES] [-s STATES] [-S TIME] [-E TIME]
             [-o FIELDS | -b] [-p | -P] [--delimiter TEXT] [-n] [-X]
Lists Berth's jobs, by default yours since midnight. It has no rows for steps.
Fields: {" ".join(FIELDS)}"""
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_WIDTHS = {"JobID": -12, "ExitCode": 8, "NodeList": 15, "Submit": 19, "Start": 19, "End": 19}
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}


def main(arguments: Sequence[str]) -> None:
    given, others = common.read_line("sacct", _SYNTAX, arguments, _USAGE, anywhere=True)
    options = common.joined(given, "jobs", "format")
    if others:
        terminal.fail(f'sacct: "{others[0]}" is not an option')
    ranges = options.take("jobs", common.job_ranges) or ()
    own = () if ranges or options.flag("allusers") else (getpass.getuser(),)
    selection = Selection(
        ranges,
        options.take("user", common.users) or own,
        options.take("name", common.names) or (),
        options.take("state", common.states) or (),
    )
    since = options.take("starttime", _moment) or (0 if ranges else _moment("today"))
    until = options.take("endtime", _moment) or float("inf")
    default = "JobID,State,ExitCode" if options.flag("brief") else _DEFAULT
    columns = options.take("format", _columns) or _columns(default)
    rows = common.listing(selection, ended=True)
    rows = [row for row in rows if (row.ended or since) >= since and row.submitted <= until]
    rows.sort(
        key=lambda row: [int(part) for part in row.id.split(".")] + [2**32] * bool(row.indices)
    )
    lines = [[terminal.safe(str(FIELDS[name](row))) for name, _ in columns] for row in rows]
    is_parsable = options.flag("parsable") or options.flag("parsable2")
    if not options.flag("noheader"):
        rule = [] if is_parsable else [["-" * abs(width) for _, width in columns]]
        lines[:0] = [name for name, _ in columns], *rule
    delimiter = options.text("delimiter") or "|"
    for line in lines:
        if is_parsable:
            terminal.echo(delimiter.join(line) + delimiter * options.flag("parsable"))
        else:
            terminal.echo("".join(map(_cell, line, (width for _, width in columns))))


def _columns(text: str) -> list[tuple[str, int]]:
    columns = []
    for item in filter(None, re.split("[, ]", text)):
        start, _, width = item.lower().partition("%")
        names = sorted((name for name in FIELDS if name.lower().startswith(start)), key=len)
        if not (start and names and re.fullmatch("(-?[1-9][0-9]{0,3})?", width)):
            raise ValueError(f'"{item}" is not one of {", ".join(FIELDS)}')
        columns.append((names[0], int(width or _WIDTHS.get(names[0], 10))))
    return columns


def _cell(text: str, width: int) -> str:
    """A negative width aligns it to the left."""
    text = text if len(text) <= abs(width) else text[: abs(width) - 1] + "+"
    return text.rjust(width).ljust(-width) + " "


def _moment(text: str) -> float:
    if found := re.fullmatch("now(?:-([0-9]{1,9})([a-z]*))?", text):
        for name, seconds in _UNITS.items():
            if name.startswith(found[2] or ""):
                return time.time() - int(found[1] or 0) * seconds
    day = date.today().isoformat()
    whole = day if text in ("today", "midnight") else f"{day}T{text}" if text[2:3] == ":" else text
    try:
        return datetime.fromisoformat(whole).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("that is not a time such as 2025-06-30, 14:00 or now-2days") from None
