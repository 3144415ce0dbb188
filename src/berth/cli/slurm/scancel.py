"""`scancel`."""

import getpass
import signal
from collections.abc import Sequence

from berth.cli.common import host, terminal
from berth.cli.slurm import common
from berth.formats.slurm import values
from berth.formats.slurm.options import Option, Syntax
from berth.formats.slurm.request import Options
from berth.host.ipc import protocol
from berth.host.jobs.selection import Selection

_SYNTAX = Syntax(
    "b/batch f/full h/help jobname= me n/name= Q/quiet s/signal= t/state= u/user= V/version",
    {"jobname": "name"},
)
_USAGE = """
Usage: scancel [-u USER | --me] [-n NAME] [-t STATE] [-s SIGNAL [-b | -f]] [JOB...]
Cancels Berth's jobs. With -s it only sends that signal: to the tasks of `srun`, with -b to the
script, or with -f to both."""


def main(arguments: Sequence[str]) -> None:
    given, jobs = common.read_line("scancel", _SYNTAX, arguments, _USAGE, anywhere=True)
    options = Options([*given, Option("jobs", ",".join(jobs), "scancel")])
    selection = Selection(
        options.take("jobs", common.job_ranges) or (),
        (getpass.getuser(),) if options.flag("me") else options.take("user", common.users) or (),
        options.take("name", lambda text: (common.name(text),)) or (),  # Not a list, as in squeue.
        options.take("state", common.states) or (),
    )
    if not selection or (jobs and not selection.ranges):
        terminal.fail("scancel: name a job, or give --me, --user, --name or --state")
    for option in given:
        if option.value == "":  # As from an unset variable. It must not widen the selection.
            raise option.error("the value is empty")
    number, batch, full = (
        options.take("signal", values.signal_number),
        *map(options.flag, ("batch", "full")),
    )
    if number is None or (number == signal.SIGKILL and not batch):
        host.ask(protocol.Cancel(selection), protocol.Done)
    else:
        request = protocol.SendSignal(selection, number, batch or full, full or not batch)
        host.ask(request, protocol.Done)
