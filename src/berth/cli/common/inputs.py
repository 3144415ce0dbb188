"""Where a command reads a cluster from: files, the API server, or both."""

from typing import TYPE_CHECKING, NamedTuple

import click

from berth.cli.common.cluster import cluster_options, read_cluster
from berth.cli.common.options import bundle

if TYPE_CHECKING:
    from berth.offline.arguments import Sources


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
