"""`berth replay`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from berth.cli.common import terminal
from berth.cli.common.files import html_option, write_page
from berth.cli.common.options import COMPACTION_MODES, several, whole_number
from berth.cli.common.output import Output, Result, format_option
from berth.model.times import duration
from berth.policies import POLICIES, PolicyName

if TYPE_CHECKING:
    from berth.engine.api import CompactionMode
    from berth.offline.replay.replaying import Limits
    from berth.offline.replay.simulation import Order
    from berth.picture.values import Plot

_FILE = click.Path(readable=False, allow_dash=True)
_MOST_SPEEDUP = 1e9


@click.command("replay")
@click.argument("log", metavar="[TRACE]", type=_FILE, required=False)
@click.option(
    "--nodes",
    metavar="SHAPE|FILE",
    type=_FILE,
    help="64x8 for 64 nodes of 8 GPUs, or 64x8,cpu=96,mem=768G; a dump; or openb's node list.",
)
@click.option("--pods", metavar="FILE", type=_FILE, help="Another way to name TRACE.")
@click.option("--fill", is_flag=True, help="Place the pods in file order; none leaves.")
@click.option(
    "--policy",
    "policies",
    metavar="A,B",
    callback=several(*POLICIES),
    help="Compare any of frugal (the default), spread and pack.",
)
@click.option(
    "--order",
    "orders",
    metavar="A,B",
    callback=several("backfill", "greedy", "fifo"),
    help="Compare any of backfill (the default), greedy (no holds) and fifo (no overtaking).",
)
@click.option(
    "--compaction",
    "compactions",
    metavar="A,B",
    callback=several(*COMPACTION_MODES),
    help="Compare off (the default) and on, under which every job may be moved.",
)
@click.option(
    "--checkpoint-cost",
    metavar="TIME",
    type=duration,
    default="2m",
    help="How much longer a job runs for each move. Default: 2m.",
)
@click.option("--queues", metavar="FILE", type=_FILE, help="Run the jobs in this file's queues.")
@click.option(
    "--limits",
    type=click.Choice(["trace", "exact", "none"]),
    help="Time limits: the trace's (the default), each job's true run time, or none.",
)
@click.option("--speedup", metavar="X", type=float, help="Submit the jobs X times as fast.")
@click.option(
    "--processors",
    metavar="N",
    type=whole_number(1, 10**9),
    help="The size of an SWF log's machine, instead of its header's.",
)
@html_option
@format_option
def command(
    log: str | None,
    nodes: str | None,
    pods: str | None,
    fill: bool,
    policies: list[PolicyName],
    orders: "list[Order]",
    compactions: "list[CompactionMode]",
    checkpoint_cost: float,
    queues: str | None,
    limits: "Limits | None",
    speedup: float | None,
    processors: int | None,
    html: str | None,
    output: Output,
) -> None:
    """Run a trace through the scheduler, on a simulated clock.

    TRACE is an export of `sacct --parsable2`, the Philly table, openb's pod list, or a log in the
    Standard Workload Format.

    \b
      berth replay sacct.txt --nodes 64x8 --queues queues.yaml
      berth replay --nodes nodes.csv --pods pods.csv --fill --policy frugal,pack
      berth replay log.swf --order backfill,greedy,fifo
    """
    from berth.cli.reports.replay import (
        echo_side_by_side,
        filling_columns,
        never_started,
        rankings,
        report_columns,
    )
    from berth.offline.arguments import collector_paused
    from berth.offline.drawing import replay_picture
    from berth.offline.replay.fill import Fillings, filled
    from berth.offline.replay.replaying import read_trace, replay
    from berth.offline.replay.report import while_filling

    if (jobs := log or pods) is None or (log and pods):
        raise click.UsageError("Name one trace, as TRACE or with --pods.")
    if fill and (orders or queues or limits or speedup is not None):
        raise click.UsageError("--fill takes no --order, --queues, --limits or --speedup.")
    if fill and compactions:
        raise click.UsageError("--fill takes no --compaction.")
    if nodes is not None and processors:
        raise click.UsageError("--processors is for an SWF log, which takes no --nodes.")
    if speedup is not None and not 1 / _MOST_SPEEDUP <= speedup <= _MOST_SPEEDUP:
        raise click.BadParameter("must be from 1e-9 to 1e9.", param_hint="--speedup")
    result: Result
    notes: list[str] = []
    with terminal.progress_bar() as progress:
        trace = read_trace(nodes, jobs, processors)
        if fill:
            with collector_paused():
                runs = [filled(trace, each, progress) for each in policies or ["frugal"]]
            fillings, engine = [each for each, _ in runs], runs[0][1]
            result = Fillings(fillings, trace.warnings) if fillings[1:] else fillings[0]
            columns = filling_columns(fillings, trace.unit)
            plots: Callable[[], list[Plot]] = partial(while_filling, trace, fillings)
        else:
            reports, plots = replay(
                trace,
                policies or [None],
                orders or ["backfill"],
                compactions or ["off"],
                checkpoint_cost=checkpoint_cost,
                queues=queues,
                limits=limits or "trace",
                speedup=speedup or 1,
                progress=progress,
            )
            result, columns, engine = reports, report_columns(reports), None
            notes = never_started(reports)
    if html:
        texts, warnings = [each.texts for each in columns], [*notes, *result.warnings]
        write_page(html, replay_picture(texts, rankings(columns), plots(), warnings, engine))
    output.show(result, lambda *_: echo_side_by_side(columns, notes))
