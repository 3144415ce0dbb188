"""How the commands behave at a terminal, and where their output cannot go."""

import contextlib
import json
import os
import pkgutil
import pty
import signal
import subprocess
from importlib import import_module
from pathlib import Path

import click
import pytest

from berth import cli
from berth.cli import COMMANDS
from berth.cli.common import terminal
from tests.support.command import BERTH, EXAMPLE, run, run_process
from tests.support.objects import node, pod


@pytest.fixture
def screen(monkeypatch):
    """A terminal, and a function that closes it and gives what it has shown."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    outer, inner = pty.openpty()
    with os.fdopen(outer, "rb", buffering=0) as reader, os.fdopen(inner, "w") as writer:

        def shown():
            writer.close()
            data = b""
            with contextlib.suppress(OSError):  # how Linux ends a terminal
                while chunk := reader.read(4096):
                    data += chunk
            return data.decode()

        yield writer, shown


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour(screen, no_color, coloured):
    writer, shown = screen
    run_process("explain", EXAMPLE, "--pod=embedder", stdout=writer, env={"NO_COLOR": no_color})
    text = shown()
    assert ("fits 1 of 4 nodes" in text, "\x1b[" in text) == (True, coloured)


@pytest.mark.parametrize(("quiet_seconds", "appears"), [(-1, True), (3600, False)])
def test_the_progress_bar_is_for_long_work(screen, monkeypatch, capsys, quiet_seconds, appears):
    writer, shown = screen
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", quiet_seconds)
    with contextlib.redirect_stderr(writer), terminal.progress_bar() as progress:
        progress("Placing", 1, 2)
    assert ("Placing" in shown(), capsys.readouterr().out) == (appears, "")


@pytest.mark.parametrize("command", ["plan", "explain"])
def test_names_cannot_steer_the_terminal(command):
    name = "a\x1b]0;title\x07\r\u202e"
    objects = [node(name), pod(name, nodeSelector={"k": name}), pod("p", **{name: 1})]
    output = run(command, "-", given=objects).output
    assert r"a\x1b]0;title\x07\r\u202e" in output
    assert output.replace("\n", "").isprintable()


def test_columns_stay_aligned_where_the_locale_lacks_a_character(tmp_path):
    (path := tmp_path / "input.json").write_text(json.dumps([node("a"), pod("日本")]))
    result = run_process("plan", path, env={"PYTHONIOENCODING": "latin-1"})
    _, _, header, row, *_ = result.stdout.splitlines()
    assert (r"Pod/\u65e5\u672c" in row, row[header.index("NODES") :]) == (True, "1 rejected")


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_closed_pipe_ends_it_quietly(output):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        result = run_process("plan", EXAMPLE, "-o", output, stdout=pipe)
    assert (result.returncode, result.stderr) == (141, "")


def test_output_that_cannot_be_written_is_an_error():
    with Path(os.devnull).open("rb") as read_only:
        result = run_process("plan", EXAMPLE, stdout=read_only, env={"PYTHONUNBUFFERED": ""})
    assert result.returncode == 2
    assert result.stderr == "error: the output cannot be written: bad file descriptor\n"


@pytest.mark.parametrize("closed", [1, 2])
def test_a_stream_may_be_closed(closed):
    result = run_process("plan", EXAMPLE, preexec_fn=lambda: os.close(closed))
    assert (result.returncode, result.stderr) == (0, "")


def test_ctrl_c(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with (
        subprocess.Popen(
            [*BERTH, "plan", pipe],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        pipe.open("w"),
    ):
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pl", ["plan"]),
        ("plan --dr", ["--drain"]),
        ("plan --policy ", ["frugal", "spread", "pack"]),
    ],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": f"berth {typed}", "COMP_CWORD": str(typed.count(" ") + 1)}
    result = run_process(env={"_BERTH_COMPLETE": "bash_complete", **words})
    assert result.stdout.split() == [f"plain,{word}" for word in offered]


@pytest.mark.parametrize("arguments", [["--version"], *([name, "--help"] for name in COMMANDS)])
def test_every_command_loads(arguments):
    assert run(*arguments).exit_code == 0


def test_every_module_with_a_command_is_listed():
    names = [each.name for each in pkgutil.iter_modules(cli.__path__)]
    modules = {name: import_module(f"berth.cli.{name}") for name in names}
    found = {name for name, each in modules.items() if hasattr(each, "command")}
    several = "workstation", "job_control", "settings", "slurm.sbatch"
    shared = [it for name in several for it in vars(import_module(f"berth.cli.{name}")).values()]
    assert found | {each.name for each in shared if isinstance(each, click.Command)} == {*COMMANDS}


def test_json_is_ascii_whatever_it_holds():
    name = "\x9b2J\u202e日\U0001f600"
    output = run("plan", "-", "-o", "json", given=[node("a"), pod(name)]).stdout
    assert (output.isascii(), json.loads(output)["pods"][0]["name"]) == (True, name)


def test_columns_stay_aligned_around_wide_and_combining_characters(capsys):
    terminal.echo_table(["NAME", "N"], [["日本語", "1"], ["e\u0301", "2"]], right=range(0))
    assert capsys.readouterr().out == "NAME    N\n日本語  1\ne\u0301       2\n"


@pytest.mark.parametrize(
    ("arguments", "said", "helped"),
    [
        (["pln"], "No such command 'pln'. Did you mean 'plan'?", "main"),
        (["run", "-t", "\x1b[2J", "true"], r'"\x1b[2J" is not a time', "main run"),
        (["topology", "dump/"], "Name the NODE to draw, before any PATH.", "main topology"),
        (["explain", "12", "--pod=p"], "A job takes no --pod", "main explain"),
    ],
)
def test_wrong_usage_reads_like_any_error(arguments, said, helped):
    result = run(*arguments)
    error, hint = result.stderr.splitlines()
    assert (result.exit_code, error.startswith("error: "), said in error) == (2, True, True)
    assert hint == f"`{helped} --help` says more."
