"""Which jobs a command is about, and whether they are this machine's or a cluster's."""

from collections.abc import Callable
from typing import NamedTuple

import click

from berth.cli.common import terminal
from berth.cli.common.inputs import cluster_options
from berth.cli.common.options import bundle, several
from berth.host.jobs.selection import STATES, JobRange, Selection


class Place(NamedTuple):
    """The flags that say which cluster. Without any, it is this machine."""

    cluster: bool
    kubeconfig: str | None
    context: str | None
    namespace: str | None

    @property
    def is_cluster(self) -> bool:
        return any(self)


place_options = bundle(
    "place",
    Place,
    click.option(
        "--cluster", is_flag=True, help="In Kubernetes, as Jobs. The next three flags imply it."
    ),
    cluster_options,
    click.option("--namespace", metavar="NAME", help="Default: the context's."),
)


class Chosen(NamedTuple):
    """The arguments and flags that select jobs."""

    jobs: tuple[str, ...]
    users: tuple[str, ...]
    names: tuple[str, ...]
    states: list[str]

    @property
    def filters(self) -> Selection:
        users, names = (tuple(map(terminal.safe, each)) for each in (self.users, self.names))
        return Selection((), users, names, tuple(self.states))

    def selection(self) -> Selection:
        """Of this machine's jobs."""
        try:
            ranges = tuple(JobRange.parse(part) for word in self.jobs for part in word.split(","))
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        filters = self.filters
        return Selection(ranges, filters.users, filters.names, filters.states)

    def required(self) -> "Chosen":
        if not any(self):
            raise click.UsageError("Name a JOB, or give --user, --name or --state.")
        return self


def _states(context: click.Context, option: click.Parameter, text: str | None) -> object:
    if text == "":  # As from an unset variable. It must not widen the selection.
        raise click.BadParameter("the value is empty")
    return several(*STATES)(context, option, text)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    return bundle(
        "chosen",
        Chosen,
        click.argument("jobs", nargs=-1, metavar="[JOB]..."),
        click.option("--user", "users", multiple=True, metavar="NAME", help="Only this user's."),
        click.option(
            "--name", "names", multiple=True, metavar="NAME", help="Only these, such as 'sweep-*'."
        ),
        click.option(
            "--state",
            "states",
            callback=_states,
            metavar="STATE,...",
            help="Only those that are waiting, held, running, failed and so on.",
        ),
    )(command)
