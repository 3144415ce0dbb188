"""`berth usage`."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, NamedTuple

import click

from berth.cli.common import terminal
from berth.cli.common.inputs import cluster_errors_exit, cluster_options
from berth.cli.common.options import several
from berth.cli.reports.usage import echo_csv, echo_usage
from berth.formats.errors import InputError
from berth.model.times import duration
from berth.model.usage import Span
from berth.model.usage_report import (
    ALWAYS,
    DEFAULT_GROUPS,
    GROUPS,
    PERIODS,
    TooLong,
    Window,
    summarise,
)

if TYPE_CHECKING:
    from berth.offline.arguments import Sources

_SNAPSHOT = re.compile(r"\.(json|ya?ml)(\.\w+)?$", re.IGNORECASE)


class Source(NamedTuple):
    """Recorded usage, and the clock by which to read it."""

    name: str
    spans: Iterable[Span]
    now: float
    """From which a length of time counts back."""
    zone: tzinfo | None
    """Of days, and of times that name none. None is local time."""
    warnings: Sequence[str] = ()
    has_dates: bool = True


def _when(text: str) -> datetime | float:
    try:
        if 1970 <= (moment := datetime.fromisoformat(text)).year < 9000:
            return moment
    except ValueError:
        pass
    try:
        return duration(text)
    except ValueError:
        examples = "2025-01-31, 2025-01-31T09:30, or 7d for a week ago"
        raise ValueError(f'"{text}" is not a time such as {examples}') from None


def _unix_time(when: datetime | float | None, source: Source, default: float) -> float:
    if isinstance(when, datetime):
        return when.replace(tzinfo=when.tzinfo or source.zone).timestamp()
    return default if when is None else source.now - when


def _of_trace(path: str) -> Source:
    """Its times have no zone, so they and the user's are both read as UTC."""
    from berth.formats.traces.kinds import read_log
    from berth.formats.traces.trace import read_lines

    text = read_lines(path)
    if path != "-" and text.lines[0].startswith(("{", "apiVersion:")):
        return _of_objects(path, [path])
    log = read_log(text)
    spans = (span for record in log.records for span in record.spans())
    end = max((record.started + record.seconds for record in log.records), default=0)
    return Source(log.file, spans, end, UTC, log.warnings, log.has_dates)


def _of_this_machine() -> Source:
    from berth.cli.common import host
    from berth.host.ipc import protocol

    found = host.ask(protocol.GetUsage(), protocol.Usage)
    return Source("this machine", found.spans, time.time(), None)


def _of_cluster(kubeconfig: str | None, context: str | None) -> Source:
    from berth.kube.api import find_access
    from berth.kube.snapshot import usage_history

    with cluster_errors_exit():
        found = _of_objects("the cluster", usage_history(find_access(kubeconfig, context)))
    return found._replace(now=time.time())


def _of_objects(name: str, sources: "Sequence[Sources]") -> Source:
    """The scheduler keeps days by UTC."""
    from berth.formats.files.configs import usage_history
    from berth.formats.files.manifests import take_inventory
    from berth.offline.arguments import flattened

    inventory = take_inventory(flattened(sources), None)
    if history := usage_history(inventory):
        return Source(name, history.spans(), history.as_of, UTC, inventory.warnings)
    none = f"{name} has no usage history; a leading `berth scheduler` saves one every 20 s"
    return Source(name, (), time.time(), UTC, [*inventory.warnings, none])


@click.command("usage")
@click.argument("trace", type=click.Path(readable=False, allow_dash=True), required=False)
@click.option("--cluster", is_flag=True, help="Read the live cluster. The next two flags imply it.")
@cluster_options
@click.option(
    "--since",
    metavar="WHEN",
    type=_when,
    help="From 2025-01-31, 2025-01-31T09:30, or 7d before now or the trace's end.",
)
@click.option("--until", metavar="WHEN", type=_when, help="Up to then. A day begins at 00:00.")
@click.option(
    "--by",
    metavar="A,B",
    callback=several(*GROUPS),
    help="Any of queue, user and model, and one of day, week and month. Default: queue,user.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help="A table for people (the default), CSV for a spreadsheet, or JSON for scripts.",
)
def command(
    trace: str | None,
    cluster: bool,
    kubeconfig: str | None,
    context: str | None,
    since: datetime | float | None,
    until: datetime | float | None,
    by: list[str],
    output: str,
) -> None:
    """Say who used how many GPU, CPU and memory hours.

    TRACE is an export of `sacct --parsable2`, any other trace that `berth replay` reads, or a
    snapshot. Without it or --cluster, the use is this machine's.

    \b
      berth usage sacct.txt --since 2025-01-01 --until 2025-02-01
      berth usage sacct.txt --by week,queue -o csv
    """
    if len(periods := [each for each in by if each in PERIODS]) > 1:
        raise click.BadParameter("takes only one of day, week and month.", param_hint="--by")
    is_live = cluster or kubeconfig or context
    if trace and is_live:
        raise click.UsageError("Name a TRACE or give --cluster, but not both.")
    if trace:
        is_snapshot = _SNAPSHOT.search(trace) or os.path.isdir(trace)  # noqa: PTH112 (Path raises)
        source = _of_objects(trace, [trace]) if is_snapshot else _of_trace(trace)
    else:
        source = _of_cluster(kubeconfig, context) if is_live else _of_this_machine()
    window = Window(
        _unix_time(since, source, ALWAYS.since), _unix_time(until, source, ALWAYS.until)
    )
    if window.since >= window.until:
        raise click.UsageError("--since must be before --until.")
    warnings = list(source.warnings)
    if not source.has_dates and (periods or window != ALWAYS):
        warnings.append(f"{source.name}: it has no dates, so it is taken to begin on 1970-01-01")
    try:
        usage = summarise(source.spans, by or DEFAULT_GROUPS, window, source.zone, warnings)
    except TooLong as error:
        raise InputError(source.name, None, f"{error}; give --since and --until") from None
    if output == "json":
        terminal.echo_json(usage.to_json())
        return
    if output == "csv":
        echo_csv(usage)
    else:
        echo_usage(usage, source.zone)
    terminal.echo_warnings(warnings)
