"""Writing a file that the user has named, such as the page of `--html FILE`."""

import errno
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, TYPE_CHECKING, NamedTuple

import click

from berth.cli.common import terminal
from berth.formats.errors import InputError
from berth.machine.writing import OutputFile
from berth.model.words import strerror

if TYPE_CHECKING:
    from berth.picture.drawing import Drawing
    from berth.picture.values import Picture


class OutputFormat(NamedTuple):
    """A kind of `OutputFile`. Here `recognises` gets the content unpacked, in blocks."""

    name: str
    recognises: Callable[[Iterator[bytes]], bool]
    mode: int = 0o666


@contextmanager
def writing(name: str, product: OutputFormat) -> Iterator[IO[bytes]]:
    """`-` is standard output, and a name such as `a.gz` is compressed."""
    from berth.formats.documents.compression import packing

    target = nullcontext(sys.stdout.buffer) if name == "-" else _output(name, product).writing()
    with _failure_exits(name), _signals_exit(), target as file:
        with packing(name, file) as packed:
            yield packed
        file.flush()


def _output(name: str, product: OutputFormat) -> OutputFile:
    def recognises(file: IO[bytes]) -> bool:
        from berth.formats.documents.compression import unpacked
        from berth.formats.documents.limits import MAX_FILE_BYTES

        try:
            return product.recognises(unpacked(name, file, MAX_FILE_BYTES))
        except InputError:
            return False

    return OutputFile(name, product.name, recognises, product.mode)


@contextmanager
def _failure_exits(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.EPIPE:
            terminal.stop_writing(error)
        terminal.fail(f"{name}: cannot be written: {strerror(error)}")


@contextmanager
def _signals_exit() -> Iterator[None]:
    """By default `timeout`, or a closed terminal, would leave the temporary file behind."""
    is_main = threading.current_thread() is threading.main_thread()
    fatal = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    numbers = [each for each in fatal if signal.getsignal(each) == signal.SIG_DFL]
    for each in numbers:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)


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
        with _failure_exits(name):
            _output(name, _PAGE).check()  # Fail now, before long work.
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
