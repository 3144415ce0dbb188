"""`berth limits` and `berth config`: what an administrator sets, without a file."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from berth.cli.common import host, terminal
from berth.cli.common.options import size, whole_number
from berth.cli.common.output import Output, format_option
from berth.cli.reports.settings import Config, Limits, echo_config, echo_limits
from berth.host.ipc import protocol
from berth.host.jobs.settings import EVERYONE, Caps, Settings
from berth.model.queues import QUEUE_NAME
from berth.model.times import duration

T = TypeVar("T")

NONE = "none"
_MOST = 2**31 - 1
_COUNT = whole_number(0, _MOST)


def or_none(convert: Callable[[str], T]) -> Callable[[str], T | str]:
    return lambda text: NONE if text.lower() == NONE else convert(text)


def _names(text: str) -> tuple[str, ...]:
    if not all(map(QUEUE_NAME.fullmatch, names := text.replace(".", "_").split(","))):
        raise ValueError(f'"{text}" is not a list of names such as gpu,short')
    return tuple(dict.fromkeys(text.split(","))) if names != [NONE] else ()


def _changed(change: Callable[[Settings], Settings]) -> protocol.CurrentSettings:
    with host.connected() as client:
        current = client.ask(protocol.GetSettings(), protocol.CurrentSettings)
        if (new := change(current.settings)) != current.settings:
            current = client.ask(protocol.SetSettings(new), protocol.CurrentSettings)
        return current


@click.command()
@click.option("--user", metavar="NAME", help="Set the next four for this user, not for each.")
@click.option("--gpus", type=or_none(_COUNT), metavar="N", help="The most cards that a user holds.")
@click.option("--cpus", type=or_none(_COUNT), metavar="N", help="The most CPUs.")
@click.option("--memory", type=or_none(size), metavar="SIZE", help="The most memory.")
@click.option(
    "--jobs", type=or_none(whole_number(1, _MOST)), metavar="N", help="The most running jobs."
)
@click.option(
    "--default-time", type=or_none(duration), metavar="TIME", help="For a job without --time."
)
@click.option("--max-time", type=or_none(duration), metavar="TIME", help="The longest --time.")
@format_option
def limits(user: str | None, default_time: Any, max_time: Any, output: Output, **caps: Any) -> None:
    """Show or set each user's cap, and the default and the longest run time.

    `none` removes a limit. Running jobs go on, and the times apply to new jobs.

    \b
      berth limits --gpus 2 --default-time 4h --max-time 3d
      berth limits --user ada --gpus 4
    """
    times = {"default_time": default_time, "max_time": max_time}
    times = {name: 0 if it == NONE else it for name, it in times.items() if it is not None}
    caps = {name: None if it == NONE else it for name, it in caps.items() if it is not None}
    if user and (times or not caps):
        raise click.UsageError("--user goes with --gpus, --cpus, --memory and --jobs alone.")
    subject = terminal.safe(user or EVERYONE)

    def change(settings: Settings) -> Settings:
        every = settings.caps | {subject: replace(settings.caps.get(subject, Caps()), **caps)}
        return replace(settings, **times, caps={k: v for k, v in every.items() if v != Caps()})

    current = _changed(change)
    output.show(Limits.of(current.settings, current.warnings), lambda it, _: echo_limits(it))


@click.command()
@click.option("--keep", type=duration, metavar="TIME", help="How long ended jobs and logs stay.")
@click.option("--keep-jobs", type=_COUNT, metavar="N", help="How many ended jobs stay, at most.")
@click.option(
    "--partitions",
    type=_names,
    metavar="NAME,...",
    help="The names that `#SBATCH --partition` may give this machine, or none.",
)
@format_option
def config(
    keep: float | None, keep_jobs: int | None, partitions: tuple[str, ...] | None, output: Output
) -> None:
    """Show or set how long ended jobs are kept, and the names of Slurm's partitions."""
    given: dict[str, Any] = {"kept_seconds": keep, "kept_jobs": keep_jobs, "partitions": partitions}
    given = {name: value for name, value in given.items() if value is not None}
    settings = _changed(lambda settings: replace(settings, **given)).settings
    shown = Config(settings.kept_seconds, settings.kept_jobs, settings.partitions)
    output.show(shown, lambda it, _: echo_config(it))
