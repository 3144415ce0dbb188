"""A trace's kind, told from its content."""

import re
from typing import Literal

from berth.formats.errors import InputError
from berth.formats.traces import openb, philly, sacct
from berth.formats.traces.log import Log
from berth.formats.traces.sheet import headers
from berth.formats.traces.swf import swf_log
from berth.formats.traces.trace import Lines

Kind = Literal["jobid", "jobidraw", "philly", "openb", "swf"]
"""The first two are `sacct`'s, by the column that names a job."""

_SWF_LINE = re.compile(r"\s*(;|-?[0-9.]+\s+-?[0-9.]+\s+-?[0-9.]+\s|$)")
_ALIGNED = re.compile(r"(^|\s)JobID(Raw)?\s+[A-Z]|[a-zS]\s+JobID\b")
_WANTED = (
    f"this is no trace that Berth knows. It reads Slurm's `{sacct.EXPORT}`, with the columns in any"
    f" order; a table with the columns {', '.join(philly.COLUMNS)}; one with the columns"
    f" {', '.join(openb.POD_COLUMNS)}; and the Standard Workload Format"
)


def kind_of(text: Lines) -> Kind:
    """A table that has half of a kind's columns is left to that reader, to say what it lacks."""
    tables: dict[Kind, tuple[str, ...]] = {
        "jobid": ("jobid",),
        "jobidraw": ("jobidraw",),
        "philly": philly.COLUMNS,
        "openb": openb.POD_COLUMNS,
    }
    found = headers(text.lines)
    shares = {
        kind: max((len(names.intersection(columns)) / len(columns) for names in found), default=0)
        for kind, columns in tables.items()
    }
    if shares[best := max(shares, key=shares.__getitem__)] > 0.5:
        return best
    first = next((line for line in text.lines if line.strip()), "")
    if _SWF_LINE.match(first):
        return "swf"
    if _ALIGNED.search(first[:10_000]):
        raise InputError(text.file, None, f"sacct cuts aligned columns short; use `{sacct.EXPORT}`")
    raise InputError(text.file, None, _WANTED)


def read_log(text: Lines) -> Log:
    match kind := kind_of(text):
        case "philly":
            return philly.read_philly(text)
        case "openb":
            return openb.openb_log(text)
        case "swf":
            return swf_log(text)[0]
        case _:
            return sacct.read_sacct(text, kind)
