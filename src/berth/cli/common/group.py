"""The group of all commands: it loads each on use, and ends every failure in the same way."""

import difflib
import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from berth.cli.common import terminal
from berth.formats.errors import InputError


class Commands(click.Group):
    """Lists the commands in sections, and imports one only when it is run."""

    def __init__(self, sections: Mapping[str, Mapping[str, str]], **settings: Any) -> None:
        """A section has its commands' summaries, so that help and completion import none."""
        super().__init__(**settings)
        self._sections = sections
        self._summaries = {name: text for each in sections.values() for name, text in each.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self._summaries:
            command: click.Command = importlib.import_module(f"berth.cli.{cmd_name}").command
            command.short_help = self._summaries[cmd_name]
            return command
        if not ctx.resilient_parsing and (
            close := difflib.get_close_matches(cmd_name, self._summaries, n=1)
        ):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self._summaries))
        for title, summaries in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in summaries.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _failures_exit():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _failures_exit():
            return super().invoke(ctx)


@contextmanager
def _failures_exit() -> Iterator[None]:
    """Left to itself, Click would print users' text raw, and mostly exit with `--strict`'s 1."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f"`{error.ctx.command_path} --help` says more." if error.ctx else None
        terminal.fail(error.format_message(), hint)
    except InputError as error:
        terminal.fail(str(error))
    except BrokenPipeError as error:
        terminal.stop_writing(error)
    except KeyboardInterrupt:
        raise SystemExit(terminal.INTERRUPTED) from None
