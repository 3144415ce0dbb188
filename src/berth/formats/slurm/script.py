"""A batch script: its text, its interpreter, and the options of its `#SBATCH` lines."""

import codecs
import io
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, NamedTuple

from berth.formats.errors import InputError, place
from berth.formats.slurm.options import SBATCH, Option, Word
from berth.formats.slurm.search import HEAD_BYTES, WRAPPERS

MOST_BYTES = 4 << 20
"""Slurm's own limit."""
_MARK = "#SBATCH"
_HEAD = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ \t]*(?:#[^\r\n]*)?[\r\n])*?#SBATCH")
_INTERPRETER = re.compile(r"(?:ba|da|k|z)?sh|python[0-9.]*")
_STRAY = re.compile(rb"^[ \t]*#SBATCH", re.MULTILINE)
_PIECE = re.compile(
    r"""\\(.?)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s"'#\\]+)|(\s+)|(.)""", re.ASCII
)


class Script(NamedTuple):
    """A batch script, as it was when it was read."""

    text: bytes
    interpreter: tuple[bytes, ...]
    """The program of its first line, and perhaps one argument."""
    options: list[Option]
    warnings: list[str]


def script_named(word: str) -> str | None:
    """The file that this word of a command stands for, if `#SBATCH` lines are at its head."""
    path = Path(shutil.which(word) or word)
    return str(path) if _HEAD.match(_head(path)) else None


def ignored_lines(command: Sequence[str]) -> str | None:
    """For a command that is no batch script, a warning if it looks meant as one."""
    if runs := _run_by(command):
        why = f"its {_MARK} lines are ignored; to have them apply, leave out `{command[0]}`"
        return f"{runs}: {why}" if script_named(runs) else None
    head = _head(Path(shutil.which(command[0]) or command[0]))
    if not (head.startswith(b"#!") and (found := _STRAY.search(head))):
        return None
    before = head[2 : found.start()]
    if b"<<" in before or b"#!" in before:  # It writes another script.
        return None
    where = place(command[0], before.count(b"\n") + 1)
    return f"{where}: this {_MARK} is indented or comes after a command, so Slurm ignores it too"


def _run_by(command: Sequence[str]) -> str | None:
    """The file that interpreters and wrappers at the start of a command would run in the end."""
    found = None
    program, words = Path(command[0]).name, iter(command[1:])
    while program in WRAPPERS and (found := next(filter(shutil.which, words), None)):
        program = Path(found).name
    if _INTERPRETER.fullmatch(program):
        operands = takewhile(lambda word: word not in ("-c", "-m"), words)
        return next(filter(os.path.isfile, operands), None)
    return found


def _head(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
            is_wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return head.decode("utf-16", "replace").encode() if is_wide else head
    return b""


def read_script(file: str, stream: IO[bytes]) -> Script:
    if len(text := stream.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise InputError(file, None, f"a batch script may take {MOST_BYTES >> 20} MiB")
    # A script that could run as it is keeps its bytes. No other could, so nothing is lost.
    if not re.match(rb"#![^\r\n\0]*(\n|\Z)", text):
        from berth.formats.documents.text import Text

        text = bytes(Text.read(file, io.BytesIO(text), MOST_BYTES).data)
    text = text.replace(b"\r\n", b"\n")  # Slurm refuses these, also below a mended first line.
    if (zero := text.find(0)) >= 0:
        raise InputError(file, text.count(b"\n", 0, zero) + 1, "this is a binary file")
    interpreter = text.partition(b"\n")[0][2:].strip().split(None, 1)
    if not (text.startswith(b"#!") and interpreter):
        raise InputError(file, 1, "a batch script starts with its interpreter, as in #!/bin/bash")
    words, ignored, has_begun = list[Word](), list[str](), False
    for number, line in enumerate(os.fsdecode(text).split("\n"), 1):
        if line.startswith(_MARK) and not has_begun:
            words += _words(line.removeprefix(_MARK), file, number)
        elif line.lstrip().startswith(_MARK) and not ignored:
            why = "comes after a command" if has_begun else "is indented"
            ignored.append(f"{place(file, number)}: this {_MARK} {why}, so Slurm ignores it too")
        has_begun = has_begun or line.strip()[:1] not in ("", "#")
    options, others = SBATCH.read(words)
    for word in others:
        raise InputError(file, word.line, f'"{word.text:.80}" is not an option')
    return Script(text, tuple(interpreter), options, ignored)


def _words(line: str, file: str, number: int) -> Iterator[Word]:
    """Unlike in a shell, a backslash also escapes within single quotes, and any # ends the line."""
    pieces: list[str] = []
    for found in _PIECE.finditer(line + " "):
        escaped, double, single, plain, space, other = found.groups()
        if other and other != "#":
            raise InputError(file, number, f"a {other} is not closed")
        if plain and "\N{NO-BREAK SPACE}" in plain:
            raise InputError(file, number, "this has a no-break space; type a plain one for it")
        if space or other:
            if pieces:
                yield Word("".join(pieces), file, number)
            if other:
                return
            pieces = []
        else:
            pieces.append(escaped or plain or re.sub(r"\\(.)", r"\1", single or double or ""))
    if pieces:
        yield Word("".join(pieces), file, number)
