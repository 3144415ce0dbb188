"""What every command does alike: errors, warnings, progress, tables and safe text."""

import json
import os
import re
import sys
import time
import unicodedata
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import click

from berth.model.words import and_more, counted, strerror

if TYPE_CHECKING:
    from rich.progress import Progress

MOST_ROWS = 50
_QUIET_SECONDS = 0.7
INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Cell(NamedTuple):
    """One cell of a table."""

    text: str
    colour: str | None = None


def safe(text: str) -> str:
    """Names and labels come from users' files, and must not steer the terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    return click.style(safe(text), fg=colour, bold=bold or None) if colour or bold else safe(text)


def echo(text: str = "", *, err: bool = False) -> None:
    """Click drops colours where no terminal reads them."""
    _write(_encodable(text, err), err)


def echo_json(text: str) -> None:
    """In ASCII alone, which no locale misreads and no terminal obeys."""
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
    _write(text.encode(), err=False)


def echo_bytes(data: bytes) -> None:
    _write(data, err=False, newline=False)


def _encodable(text: str, err: bool = False) -> str:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _write(data: str | bytes, err: bool, newline: bool = True) -> None:
    try:
        click.echo(data, nl=newline, err=err, color=False if os.environ.get("NO_COLOR") else None)
    except OSError as error:
        stop_writing(error, err)


def stop_writing(error: OSError, err: bool = False) -> NoReturn:
    """A failure never ends with status 1, which `--strict` gives a meaning."""
    # Or Python would try again as it exits, and print a traceback.
    os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
    if isinstance(error, BrokenPipeError):
        raise SystemExit(_BROKEN_PIPE) from None
    fail(f"the output cannot be written: {strerror(error)}")


def listed(names: Sequence[str], most: int, show_all: bool = False) -> str:
    return ", ".join(names) if show_all else ", ".join(names[:most]) + and_more(len(names) - most)


def echo_left_out(count: int, noun: str, *, err: bool = False) -> None:
    if count > 0:
        echo(f"{counted(count, f'more {noun}')}; --all shows them", err=err)


def echo_table(
    header: Sequence[str], rows: Sequence[Sequence[str | Cell]], right: Container[int] = ()
) -> None:
    """Plain columns, as kubectl prints them: no row wraps, so `grep` and `awk` work."""
    cells = [[Cell(c) if isinstance(c, str) else c for c in row] for row in (header, *rows)]
    texts = [[_encodable(safe(cell.text)) for cell in row] for row in cells]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    if len(header) - 1 not in right:
        widths[-1] = 0
    lines = []
    for number, (row, row_texts) in enumerate(zip(cells, texts, strict=True)):
        padded = (
            (text.rjust if column in right else text.ljust)(width + len(text) - _width(text))
            for column, (text, width) in enumerate(zip(row_texts, widths, strict=True))
        )
        parts = (styled(t, c.colour, bold=number == 0) for t, c in zip(padded, row, strict=True))
        lines.append("  ".join(parts).rstrip())
    echo("\n".join(lines))


def _width(text: str) -> int:
    """In a terminal's cells: an ideograph takes two, and a combining accent none."""
    if text.isascii():
        return len(text)
    visible = (each for each in text if not unicodedata.combining(each))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in visible)


def echo_warnings(warnings: Sequence[str], show_all: bool = True) -> None:
    for warning in warnings if show_all else warnings[:MOST_ROWS]:
        echo(f"{styled('warning:', 'yellow')} {safe(warning)}", err=True)
    echo_left_out(0 if show_all else len(warnings) - MOST_ROWS, "warning", err=True)


def fail(message: str, hint: str | None = None) -> NoReturn:
    echo(f"{styled('error:', 'red')} {safe(message)}", err=True)
    if hint:
        echo(safe(hint), err=True)
    raise SystemExit(2) from None


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """On standard error, and only for a person who has been kept waiting."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    started = time.monotonic()
    bar: Progress | None = None

    def update(phase: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started > _QUIET_SECONDS:
            bar = _start_bar()
        if bar is not None:
            bar.update(bar.task_ids[0], description=phase, completed=done, total=total or None)

    try:
        yield update
    finally:
        if bar is not None:
            bar.stop()


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("")
    bar.start()
    return bar
