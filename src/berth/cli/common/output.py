"""`-o` and `--all`: a result goes to a person as tables, or to a script as one JSON object."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import click

from berth.cli.common import terminal
from berth.cli.common.options import bundle


class Result(Protocol):
    """What a command can print: JSON, with warnings beside it."""

    @property
    def warnings(self) -> Sequence[str]: ...

    def to_json(self) -> str: ...


R = TypeVar("R", bound=Result)


class Output(NamedTuple):
    """The values of `-o` and `--all`, and the printing that follows them."""

    format: str
    show_all: bool = True

    @property
    def is_json(self) -> bool:
        return self.format == "json"

    def show(self, result: R, echo_report: Callable[[R, bool], None]) -> None:
        if self.is_json:
            terminal.echo_json(result.to_json())
        else:
            echo_report(result, self.show_all)
            terminal.echo_warnings(result.warnings, self.show_all)


_format = click.option(
    "-o",
    "--output",
    "format",
    type=click.Choice(["table", "json"]),
    default="table",
    help="Tables for people (the default), or JSON for scripts.",
)
_all = click.option("--all", "show_all", is_flag=True, help="Cut no list short.")

output_options = bundle("output", Output, _format, _all)
format_option = bundle("output", Output, _format)
"""For a command that never cuts its report short."""
