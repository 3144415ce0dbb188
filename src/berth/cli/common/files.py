"""Writing a file that the user has named."""

import errno
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, NamedTuple

from berth.cli.common import terminal
from berth.formats.errors import InputError
from berth.machine.writing import OutputFile, OutputKind
from berth.model.words import strerror


class OutputFormat(NamedTuple):
    """A kind of output, as `OutputKind`, but `recognises` gets its content unpacked, in blocks."""

    name: str
    recognises: Callable[[Iterator[bytes]], bool]
    mode: int = 0o666


def check_writable(name: str, product: OutputFormat) -> None:
    """The command fails now if `writing` would."""
    with _failure_exits(name):
        _output(name, product).check()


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

    return OutputFile(name, OutputKind(product.name, recognises, product.mode))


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
