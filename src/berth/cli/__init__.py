"""The `berth` command. It imports a subcommand only on use, and ends every failure alike."""

import difflib
import importlib
from collections.abc import Iterator
from contextlib import contextmanager

import click

from berth.cli.common import terminal
from berth.formats.errors import InputError

SECTIONS = {
    "Ask about a cluster, from files or live; nothing is changed": {
        "demo": "See Berth at work on a small made-up cluster.",
        "plan": "Place every unbound pod, and say why the rest wait.",
        "explain": "Say where each pod fits, and why not elsewhere.",
        "queues": "Show the queue tree, or check a queue file.",
        "devices": "List the devices, who holds them, and what is free.",
        "topology": "Draw the cores of a node, or of this machine.",
        "locks": "List the node locks of HAMi's device plugins.",
        "snapshot": "Save what `plan` needs from a cluster.",
        "replay": "Run a trace through the scheduler, and compare policies.",
        "usage": "Say who used how many GPU, CPU and memory hours.",
    },
    "Run jobs on this machine; some also take --cluster": {
        "run": "Run a command on cards and cores of its own.",
        "sbatch": "Queue a Slurm batch script.",
        "apply": "Run the commands of Pod and Job manifests.",
        "queue": "List the jobs, and why each waits.",
        "logs": "Print a job's output.",
        "attach": "Reconnect to a job.",
        "shell": "Open a shell inside a running job.",
        "wait": "Wait until jobs have ended.",
        "cancel": "Cancel jobs.",
        "hold": "Keep waiting jobs from starting.",
        "release": "Let held jobs start.",
        "update": "Change the priority or time limit of waiting jobs.",
        "requeue": "Stop running jobs, and queue them again.",
        "rerun": "Queue an ended job again.",
        "page": "Print a link to a live page of cards, cores and jobs.",
        "volumes": "List, create, delete or prune volumes.",
        "cordon": "Start no more jobs on a card, or on the machine.",
        "limits": "Show or set users' caps, and run times.",
        "config": "Show or set how long jobs are kept, and partitions' names.",
        "shims": "Install sbatch, srun, squeue, scancel, sacct and scontrol.",
        "doctor": "Say what the machine has, and how limits are enforced.",
        "daemon": "Start, stop or install the daemon.",
    },
    "Schedule a Kubernetes cluster": {
        "scheduler": "Bind the cluster's pods.",
        "agent": "Report a node's cores, and who holds them.",
        "leftovers": "List what an uninstalled Berth has left, and how to clear it.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
"""Help and completion read these summaries, and so import no command."""
_FUNCTIONS = {
    **dict.fromkeys(("queue", "logs", "attach", "shell", "wait", "cancel"), "workstation"),
    **dict.fromkeys(("hold", "release", "update", "requeue"), "job_control"),
    **dict.fromkeys(("rerun", "page", "cordon"), "workstation"),
    **dict.fromkeys(("limits", "config"), "settings"),
    "sbatch": "slurm.sbatch",
}
"""These are functions of that module. Any other is the `command` in the module of its name."""


class Commands(click.Group):
    """Lists the commands in sections, and imports one only when it is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            home = _FUNCTIONS.get(cmd_name, cmd_name)
            module = importlib.import_module(f"berth.cli.{home}")
            command: click.Command = getattr(module, cmd_name if cmd_name != home else "command")
            command.short_help = COMMANDS[cmd_name]
            return command
        if not ctx.resilient_parsing and (
            close := difflib.get_close_matches(cmd_name, COMMANDS, n=1)
        ):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, summaries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in summaries.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with failures_exit():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with failures_exit():
            return super().invoke(ctx)


@contextmanager
def failures_exit() -> Iterator[None]:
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


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="berth", prog_name="berth")
def main() -> None:
    """Schedule GPU and HPC work, and explain every decision."""
