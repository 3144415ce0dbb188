"""`--html FILE`: a result as one page that needs no network."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from berth.cli.common import terminal
from berth.cli.common.files import OutputFormat, check_writable, writing

if TYPE_CHECKING:
    from berth.picture.drawing import Drawing
    from berth.picture.values import Picture


def _is_page(blocks: Iterator[bytes]) -> bool:
    from berth.web.page.document import is_page

    return is_page(blocks)


_PAGE = OutputFormat("a page from --html", _is_page)


def _file(name: str) -> str:
    if name in ("", "-"):
        raise ValueError("it takes the name of a file, as standard output has the report")
    return name


def _checked(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
    if name and not context.resilient_parsing:
        check_writable(name, _PAGE)
    return name


html_option = click.option(
    "--html",
    metavar="FILE",
    type=_file,
    callback=_checked,
    help="Also write one page that shows it all.",
)


def write_page(name: str, subject: "Drawing | Picture") -> None:
    from berth.offline.arguments import collector_paused
    from berth.web.page.document import standalone

    with collector_paused(), writing(name, _PAGE) as file:
        file.write(standalone(subject))
    terminal.echo(f"Wrote the page to {terminal.safe(name)}", err=True)
