"""`berth queues`."""

from typing import Any

import click

from berth.cli.common import terminal
from berth.cli.common.inputs import Input, input_options
from berth.cli.common.options import (
    queues_option,
    scheduler_names_option,
)
from berth.cli.common.output import Output, output_options
from berth.cli.common.terminal import echo, safe
from berth.formats.errors import InputError
from berth.model.answers import Result
from berth.model.words import counted


class Fault(Result, frozen=True):
    """The place and cause of an error in a queue file."""

    file: str
    line: int | None
    message: str


class Check(Result, frozen=True):
    """What `berth queues check` reports."""

    valid: bool
    loadable: bool
    """YuniKorn accepts some files that it then cannot load."""
    error: Fault | None
    queues: list[str]
    warnings: list[str]


class DefaultingGroup(click.Group):
    """Arguments that name no subcommand go to the one named by `default`."""

    default = "show"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = [*self.commands, *ctx.help_option_names]
        if not args or args[0] not in own:
            args = [self.default, *args]
        return super().parse_args(ctx, args)


@click.group("queues", cls=DefaultingGroup)
def command() -> None:
    """Work with queues, which are configured by YuniKorn's queues.yaml or by queue objects.

    `berth queues [PATH]...` is short for `berth queues show`. For jobs, see `berth queue`.
    """


@command.command("show")
@input_options
@queues_option
@scheduler_names_option
@click.option("--local", is_flag=True, help="Those of this machine's daemon, with its limits.")
@output_options
def show(given: Input, local: bool, output: Output, **options: Any) -> None:
    """Print the tree with guarantee, usage and demand. This is the default.

    It reads the live cluster, unless PATH or --queues names files. It places nothing.
    """
    if local:
        if not given.is_empty or any(options.values()):
            raise click.UsageError("--local takes no PATH, and no flag about a cluster.")
        _show_local(output)
        return
    from berth.cli.reports.queues import echo_queues
    from berth.offline.queues import queues_as_given

    sources = [] if given.is_empty and options["queues"] else given.or_cluster().sources()
    with terminal.progress_bar() as progress:
        tree = queues_as_given(*sources, **options, progress=progress)
    output.show(tree, lambda tree, show_all: echo_queues(tree.queues, show_all))


def _show_local(output: Output) -> None:
    from msgspec.structs import astuple

    from berth.cli.common import host
    from berth.cli.reports.queues import echo_queues
    from berth.cli.reports.settings import Limits, echo_limits
    from berth.host.ipc import protocol
    from berth.offline.results import Queue, Queues

    found = host.ask(protocol.GetQueues(), protocol.Queues)

    def echo_tree(tree: Queues, show_all: bool) -> None:
        echo_queues(tree.queues, show_all)
        echo()
        echo_limits(Limits.of(found.settings))

    queues = [Queue(*astuple(row)) for row in found.queues]
    output.show(Queues(queues, list(found.warnings)), echo_tree)


@command.command("check")
@click.argument("file", type=click.Path(readable=False))
@output_options
def check(file: str, output: Output) -> None:
    """Judge a queue file as YuniKorn would, or queue objects as their own system would.

    It also warns of settings that do nothing. FILE is a queues.yaml, its ConfigMap, that
    ConfigMap's data alone, objects such as Kueue's, or - for standard input. Exits with 0 if it is
    valid, and with 2 if not.
    """
    try:
        error, warnings, queues = _judged(file)
    except InputError as unread:
        error, warnings, queues = unread, [], None
    if output.is_json:
        fault = Fault(error.file, error.line, error.cause) if error else None
        result = Check(error is None, queues is not None, fault, queues or [], warnings)
        terminal.echo_json(result.to_json())
    elif error is None:
        terminal.echo_warnings(warnings, output.show_all)
        summary = (
            "but cannot be loaded" if queues is None else f"with {counted(len(queues), 'queue')}"
        )
        echo(f"{'<stdin>' if file == '-' else safe(file)} is valid, {summary}.")
    if error:
        raise error


def _judged(file: str) -> tuple[InputError | None, list[str], list[str] | None]:
    """The first fault, the warnings, and the queues' paths if they can be loaded."""
    from berth.formats.files.queue_change import read_change
    from berth.formats.yunikorn.reader import judge, read_whole

    change = read_change(file)
    if text := change.yunikorn:
        error, warnings, config = judge(lambda: read_whole(text))
        if config is None or not change.objects:
            return error, list(warnings), [it.path for it in config.root.walk()] if config else None
    from berth.offline.queues import judge_objects

    found, faults = judge_objects(change)
    if faults:
        return faults[0], [*map(str, faults[1:]), *found.warnings], None
    return None, found.warnings, [queue.path for queue in found.queues]
