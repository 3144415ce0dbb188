"""Flags and their types, which mean the same to every command that takes them."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import click

from berth.model.sizes import MIB as MIB
from berth.model.sizes import size as size
from berth.policies import POLICIES

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

policy_option = click.option(
    "--policy",
    type=click.Choice(POLICIES),
    help="Waste the fewest GPUs, or prefer the emptiest node, or the fullest."
    " Default: the queue file's, else frugal.",
)
preemption_option = click.option(
    "--preemption",
    type=click.Choice(["off", "report", "on"]),
    default="on",
    show_default=True,
    help="With report, a pod says what it would evict, and waits.",
)
COMPACTION_MODES = "off", "report", "on"
queues_option = click.option(
    "--queues",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Use this queue file, or these queue objects, instead of the input's own.",
)
scheduler_names_option = click.option(
    "--scheduler-name",
    "scheduler_names",
    metavar="NAME",
    multiple=True,
    help="Only this scheduler's bound pods are in queues and can be evicted. May repeat.",
)

_MOST_PRETENDED_CARDS = 64


def whole_number(least: int, most: int) -> Callable[[str], int]:
    """As `click.IntRange`, which would clutter the help with bounds that nobody nears."""

    def convert(text: str) -> int:
        with suppress(ValueError):
            if least <= (number := int(text)) <= most:
                return number
        raise ValueError(f'"{text}" is not a whole number from {least:,} to {most:,}')

    return convert


def several(*choices: str) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """A callback for a list with commas."""

    def split(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
        names = dict.fromkeys(name.strip() for name in text.split(",")) if text else ()
        return [click.Choice(choices).convert(name, option, context) for name in names]

    return split


def bundle(parameter: str, kind: Any, *options: Decorator) -> Decorator:
    """Options that reach the command together, as one named tuple of their values."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def bundling(*arguments: object, **given: object) -> None:
            own = {field: given.pop(field) for field in kind._fields if field in given}
            command(*arguments, **given, **{parameter: kind(**own)})

        decorated: Callable[..., None] = bundling
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def pretended_cards(text: str) -> tuple[int, ...]:
    """The MiB of each, from such as `2x80G,16G`."""
    sizes: list[int] = []
    for part in text.split(","):
        if not (found := re.fullmatch(r"(?:([1-9][0-9]{0,3})x)?(.*[a-wyz])", part.strip(), re.I)):
            raise ValueError(f'"{text}" is not a list of cards such as 4x24G or 2x80G,16G')
        sizes += [size(found[2]) // MIB] * int(found[1] or 1)
        if len(sizes) > _MOST_PRETENDED_CARDS:
            raise ValueError(f"at most {_MOST_PRETENDED_CARDS} cards can be pretended")
    return tuple(sizes)
