"""`sbatch`, which is also `berth sbatch`."""

import os
import sys
from collections.abc import Sequence

import click

from berth.cli.common import host, terminal
from berth.cli.slurm import common, submission
from berth.formats.slurm.options import SBATCH
from berth.formats.slurm.request import Options
from berth.formats.slurm.script import Script
from berth.host.ipc import protocol
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import JobRef, new_token

_USAGE = """
Usage: berth sbatch [OPTIONS] [SCRIPT [ARGUMENT...]]

  Queue a Slurm batch script as it is now, and print its id. Options have Slurm's meanings, and
  override the script's #SBATCH lines; an empty one, such as --qos=, removes a line. What cannot
  be honoured is refused.

Options:
  -J, --job-name NAME        -p, --partition NAME       --nice N, -H, --hold
  -c, --cpus-per-task N      -n, --ntasks N             --ntasks-per-node N, --exclusive
  --gres gpu[:TYPE]:N        -G, --gpus [TYPE:]N        --gpus-per-node, --gpus-per-task
  --mem SIZE                 --mem-per-cpu SIZE         --mem-per-gpu SIZE, --cpus-per-gpu N
  -t, --time MINUTES|H:M:S   --signal [B:]USR1@SECONDS  --requeue, --no-requeue
  -a, --array 0-99%4         -d, --dependency afterok:JOB|afterany|afternotok|after|singleton
  -o, --output PATTERN       -e, --error PATTERN        -i, --input PATTERN, --open-mode MODE
  -D, --chdir FOLDER         --export ALL|NONE|A,B=1    --wrap COMMAND
  --parsable, -Q, --quiet    -W, --wait                 --test-only"""


def main(arguments: Sequence[str]) -> None:
    given, argv = common.read_line("sbatch", SBATCH, arguments, _USAGE)
    if wrap := Options(given).text("wrap"):
        if argv:
            terminal.fail("sbatch: --wrap takes the place of a script")
        text = b"#!/bin/sh\n%b\n" % os.fsencode(wrap)
        script, argv = Script(text, (b"/bin/sh",), [], []), ["wrap"]
    elif argv:
        script = submission.script_in(argv[0])
    elif not sys.stdin or sys.stdin.isatty():
        terminal.fail("sbatch: name a script, or give --wrap")
    else:
        script, argv = submission.script_in("<stdin>", sys.stdin.buffer), ["sbatch"]
    options = Options(script.options, submission.variable_options(), given)
    parsable, quiet, waits, only_tests, _ = map(
        options.flag, ("parsable", "quiet", "wait", "test-only", "wrap")
    )
    with host.connected() as client:
        job = submission.new_job(client, options, argv, script, has_default_output=True)
        request = protocol.Submit(new_token(), (job,), only_tests)
        with host.submitted(client, request) as accepted:
            terminal.echo_warnings(accepted.warnings)
            if only_tests:
                host.tell("the job would be accepted")
                return
            number = accepted.jobs[0]
            if parsable or not quiet:
                terminal.echo(str(number) if parsable else f"Submitted batch job {number}")
            if waits:
                ended = client.ask(protocol.Wait(Selection.of(JobRef(number))), protocol.Ended)
                raise SystemExit(host.report(ended.ref, ended.outcome))


class _Verbatim(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["arguments"] = args
        return []


sbatch = _Verbatim("sbatch", callback=main, add_help_option=False)
