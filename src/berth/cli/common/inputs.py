"""Where a command reads a cluster from: files, or the API server, whose client loads on use."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from berth.cli.common import terminal
from berth.cli.common.options import bundle

if TYPE_CHECKING:
    from berth.offline.arguments import Sources


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the parameters `kubeconfig` and `context`."""
    kubeconfig = click.option(
        "--kubeconfig",
        metavar="FILE",
        type=click.Path(readable=False),
        help="Default: $KUBECONFIG, ~/.kube/config, or the pod's service account.",
    )
    context = click.option("--context", metavar="NAME", help="Default: the current context.")
    return kubeconfig(context(command))


@contextmanager
def cluster_errors_exit() -> Iterator[None]:
    from berth.kube.api import ClusterError

    try:
        yield
    except ClusterError as error:
        terminal.fail(str(error))


def read_cluster(kubeconfig: str | None, context: str | None) -> Iterator[Mapping[str, Any]]:
    """The live cluster as sources for `berth.plan`.

    Warnings go to standard error, and a failure ends the command with status 2.
    """
    from berth.kube import snapshot
    from berth.kube.api import find_access

    with cluster_errors_exit():
        yield from snapshot.read(find_access(kubeconfig, context), warn, whole_workloads=True)


def warn(message: str) -> None:
    terminal.echo_warnings([message])


class Input(NamedTuple):
    """The files and flags by which a command was told where its cluster is."""

    paths: tuple[str, ...]
    cluster: bool
    kubeconfig: str | None
    context: str | None

    @property
    def is_empty(self) -> bool:
        return not any(self)

    @property
    def is_live(self) -> bool:
        """To say which cluster is to ask for it."""
        return bool(self.cluster or self.kubeconfig or self.context)

    def sources(self) -> "list[Sources]":
        if self.is_live:
            return [read_cluster(self.kubeconfig, self.context), *self.paths]
        if not self.paths:
            raise click.UsageError(
                "Name a file, a folder or - for standard input, or give --cluster."
            )
        return list(self.paths)

    def or_cluster(self) -> "Input":
        """For a command that is mostly asked about the live cluster."""
        return self if self.paths else self._replace(cluster=True)


input_options = bundle(
    "given",
    Input,
    click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(readable=False)),
    click.option(
        "--cluster",
        is_flag=True,
        help="Read the live cluster, besides any PATH. The next two flags imply it.",
    ),
    cluster_options,
)
