"""What every trace is read into."""

import os
from typing import NamedTuple

from berth.formats.documents.sources import read_file
from berth.formats.documents.text import Text
from berth.formats.errors import InputError
from berth.model.node import Node
from berth.model.pod import Pod

MOST_BYTES = 512 << 20
MOST_JOBS = 2_000_000
MOST_PODS_ON_A_NODE = 2**31
"""No trace limits them."""
LARGEST_NUMBER = 10**12


class Job(NamedTuple):
    """One recorded job: its pods, and when and how long it ran."""

    pod: Pod
    size: int
    """In thousandths of the trace's unit."""
    queue: str
    submitted: float = 0.0
    runs_for: float | None = None


class Trace(NamedTuple):
    """The nodes and jobs of a recording."""

    file: str
    nodes: list[Node]
    jobs: list[Job]
    unit: str
    """What utilisation is a share of: `GPU` or `CPU`."""
    capacity: int
    """In thousandths of that."""
    warnings: list[str]


class Lines(NamedTuple):
    """The numbered lines of a trace's file."""

    file: str
    lines: list[str]


def read_lines(path: str | os.PathLike[str]) -> Lines:
    return lines_of(read_file(path, MOST_BYTES))


def lines_of(text: Text) -> Lines:
    if text.data.count(b"\n") > MOST_JOBS:
        raise InputError(text.file, None, f"it has more than the limit of {MOST_JOBS:,} lines")
    return Lines(text.file, text.data.decode().split("\n"))
