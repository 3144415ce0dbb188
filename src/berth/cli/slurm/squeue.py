"""`squeue`."""

import getpass
import re
from collections.abc import Callable, Sequence

from berth.cli.common import host, terminal
from berth.cli.slurm import common, fields
from berth.cli.slurm.fields import FIELDS
from berth.formats.slurm.options import Syntax
from berth.host.ipc import protocol
from berth.host.ipc.protocol import JobRow
from berth.host.jobs.selection import Selection

_SYNTAX = Syntax(
    """a/all r/array o/format= h/noheader help j/jobs= l/long me n/name= p/partition= start
    t/states= u/users= V/version"""
)
_FORMATS = {
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R",
}
_FIELD = re.compile(r"%(\.?)([0-9]{0,4})([A-Za-z])")


def _limit(row: JobRow, less: float = 0) -> str:
    return (
        common.clock(row.time_limit_seconds - less, short=True)
        if row.time_limit_seconds
        else "UNLIMITED"
    )


_LETTERS: dict[str, tuple[str, Callable[[JobRow], object]]] = {
    "i": ("JOBID", FIELDS["JobID"]),
    "A": ("JOBID", FIELDS["JobID"]),
    "F": ("ARRAY_JOB_ID", lambda row: row.id.partition(".")[0]),
    "K": ("ARRAY_TASK_ID", lambda row: row.indices or row.id.partition(".")[2] or "N/A"),
    "j": ("NAME", FIELDS["JobName"]),
    "u": ("USER", FIELDS["User"]),
    "a": ("ACCOUNT", lambda row: "(null)"),
    "q": ("QOS", lambda row: "(null)"),
    "P": ("PARTITION", FIELDS["Partition"]),
    "t": ("ST", lambda row: common.STATES[row.state][1]),
    "T": ("STATE", FIELDS["State"]),
    "M": ("TIME", lambda row: common.clock(fields.elapsed(row), short=True)),
    "l": ("TIME_LIMIT", _limit),
    "L": ("TIME_LEFT", lambda row: _limit(row, fields.elapsed(row))),
    "V": ("SUBMIT_TIME", FIELDS["Submit"]),
    "S": ("START_TIME", lambda it: common.moment(it.start.time if it.start else it.started, "N/A")),
    "D": ("NODES", FIELDS["NNodes"]),
    "C": ("CPUS", FIELDS["NCPUS"]),
    "m": ("MIN_MEMORY", FIELDS["ReqMem"]),
    "b": ("TRES_PER_NODE", lambda row: f"gres:gpu:{row.gpu_count}" if row.gpu_count else "N/A"),
    "Q": ("PRIORITY", FIELDS["Priority"]),
    "N": ("NODELIST", fields.node),
    "r": ("REASON", fields.reason),
    "R": ("NODELIST(REASON)", lambda row: fields.node(row) or f"({fields.reason(row)})"),
}
_USAGE = f"""
Usage: squeue [-j JOBS] [-u USERS | --me] [-n NAMES] [-t STATES] [-p PARTITIONS]
              [-o FORMAT | -l | --start] [-r] [-h]
Lists Berth's jobs. `berth queue` also says why each waits.
Fields: {" ".join(f"%{letter}" for letter in _LETTERS)}"""


def main(arguments: Sequence[str]) -> None:
    given, others = common.read_line("squeue", _SYNTAX, arguments, _USAGE, anywhere=True)
    options = common.joined(given, "jobs")
    if others:
        terminal.fail(f'squeue: "{others[0]}" is not an option')
    selection = Selection(
        options.take("jobs", common.job_ranges) or (),
        (getpass.getuser(),) if options.flag("me") else options.take("users", common.users) or (),
        options.take("name", common.names) or (),
        options.take("states", common.states) or ("waiting",) * options.flag("start"),
    )
    preset = next(filter(options.flag, _FORMATS), "")
    layout = options.take("format", _checked) or _FORMATS[preset]
    rows = common.listing(selection, ended=options.flag("states"))
    if partitions := options.text("partition"):
        site = host.ask(protocol.GetSite(tuple(partitions.split(","))), protocol.Site)
        if all(site.partitions.values()):  # None of them stands for the whole machine.
            rows = [row for row in rows if FIELDS["Partition"](row) in partitions.split(",")]
    if options.flag("array"):
        rows = [each for row in rows for each in common.one_by_one(row)]
    for row in rows if options.flag("noheader") else [None, *rows]:
        terminal.echo(terminal.safe(_line(layout, row)))


def _checked(layout: str) -> str:
    for found in _FIELD.finditer(layout):
        if found[3] not in _LETTERS:
            raise ValueError(f"Berth has no %{found[3]}; `squeue --help` lists its fields")
    return layout


def _line(layout: str, row: JobRow | None) -> str:
    """Without a row, the header."""

    def cell(found: re.Match[str]) -> str:
        title, value = _LETTERS[found[3]]
        text, width = str(value(row)) if row else title, int(found[2] or 0)
        return (text[:width].rjust if found[1] else text[:width].ljust)(width) if width else text

    return _FIELD.sub(cell, layout)
