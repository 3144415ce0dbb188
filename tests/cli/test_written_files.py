"""No command replaces a file of another kind, and none leaves a part of a file."""

import gzip
import io
import json
import os
import resource
import signal
import socket
import stat
import subprocess

import pytest

from berth.cli.common.files import OutputFormat, writing
from berth.formats.documents.compression import BLOCK, unpacked
from berth.host.daemon.install import UNIT_PATH
from berth.kube.snapshot import is_snapshot
from tests.support.command import BERTH, EXAMPLE, run, run_process

LIST = {"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Node"}]}
DUMP = json.dumps(LIST, indent=4).encode()
SNAPSHOT = b'{"apiVersion":"v1","kind":"List","items":[\n{"kind":"Node"}\n]}\n'
# As version 0.1.0 wrote it.
PAGE = b"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="require-trusted-types-for 'script'">
<meta name="referrer" content="no-referrer">
<title>Berth</title>
"""
NOTES = OutputFormat("a note", lambda blocks: next(blocks).startswith(b"note"))

# Their inputs do not exist, so a complaint about the output shows that it comes before any work.
PLAN = "plan", "absent.yaml", "--html"
REPLAY = "replay", "--pods", "absent.swf", "--html"
SAVE = "snapshot", "--kubeconfig", "absent"


@pytest.mark.parametrize(
    ("command", "content"),
    [
        (PLAN, DUMP),
        (PLAN, SNAPSHOT),
        (PLAN, b"<!doctype html>\n<html>\n<head>\n<title>Berth</title>"),
        (REPLAY, gzip.compress(b"; MaxProcs: 4", mtime=0)),
        (("demo", "--html"), b"\n"),
        (SAVE, DUMP),
        (SAVE, json.dumps(LIST, separators=(",", ":")).encode()),
        (SAVE, gzip.compress(DUMP, mtime=0)),
        (SAVE, SNAPSHOT + DUMP),
        (SAVE, PAGE),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_file_of_another_kind_is_kept_and_nothing_is_begun(tmp_path, command, content):
    (file := tmp_path / "mine").write_bytes(content)
    result = run(*command, file)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: {file}: cannot be written: it exists and is not a")
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], content)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent/a.html", "no such file"),
        (".", "is a directory"),
        ("new/", "is a directory"),
        ("socket", "it exists and is not"),
        ("x" * 300, "file name too long"),
    ],
)
def test_a_name_that_cannot_be_written_is_refused_first(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    assert run(*PLAN, name).stderr.startswith(f"error: {name}: cannot be written: {cause}")


@pytest.mark.parametrize("content", [b"", PAGE], ids=["empty", "older"])
def test_an_empty_file_or_a_page_is_replaced_and_keeps_its_link_and_mode(tmp_path, content):
    (page := tmp_path / "page").write_bytes(content)
    page.chmod(0o660)
    (link := tmp_path / "link").symlink_to(page)
    for _ in range(2):
        assert run("plan", EXAMPLE, "--html", link).exit_code == 0
    assert (link.is_symlink(), stat.S_IMODE(page.stat().st_mode)) == (True, 0o660)
    assert page.read_bytes().endswith(b"</html>\n")


def test_a_page_that_is_also_the_input_is_kept(tmp_path):
    run("plan", EXAMPLE, "--html", page := tmp_path / "plan.html")
    before = page.read_bytes()
    assert run("plan", EXAMPLE, page, "--html", page).exit_code == 2
    assert page.read_bytes() == before


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_standard_output_is_written_where_the_shell_left_it(tmp_path, name):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as stream:
        assert run_process("plan", EXAMPLE, "--html", name, stdout=stream).returncode == 0
    before, _, after = log.read_text().partition("</html>\n")
    assert (before.startswith("earlier\n<!doctype"), "Placed" in after) == (True, True)


def test_a_device_is_written_through():
    screen, terminal = os.openpty()
    with writing(os.ttyname(terminal), NOTES) as file:
        file.write(b"note")
    assert os.read(screen, 9) == b"note"
    os.close(screen)
    os.close(terminal)


def test_a_full_disk_leaves_the_older_file(tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (page := tmp_path / "plan.html").write_bytes(PAGE)
    command = [*BERTH, "plan", EXAMPLE, "--html", page]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(command, preexec_fn=little_room, env=environment, capture_output=True)
    assert (result.returncode, b"cannot be written: file too large" in result.stderr) == (2, True)
    assert (list(tmp_path.iterdir()), page.read_bytes()) == ([page], PAGE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_older_file(tmp_path, number):
    def interrupted():
        with writing(str(note), NOTES) as file:
            file.write(b"note 2")
            signal.getsignal(number)(number, None)

    (note := tmp_path / "note").write_text("note 1")
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            interrupted()
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert (list(tmp_path.iterdir()), note.read_text()) == ([note], "note 1")


def test_a_file_that_comes_in_the_meantime_is_kept(tmp_path):
    with pytest.raises(SystemExit), writing(str(note := tmp_path / "note"), NOTES):
        note.write_text("mine")
    assert (list(tmp_path.iterdir()), note.read_text()) == ([note], "mine")


@pytest.mark.parametrize("size", range(BLOCK - 50, BLOCK - 38))
def test_a_snapshot_is_known_by_its_end_wherever_that_falls(size):
    def verdict(content):
        return is_snapshot(unpacked("", io.BytesIO(content), 10 * BLOCK))

    whole = SNAPSHOT.replace(b'{"kind":"Node"}', b"{}".rjust(size))
    assert [verdict(whole), verdict(whole[:-9]), verdict(whole + DUMP)] == [True, True, False]


def test_the_daemon_is_installed_over_its_own_unit_and_no_other(tmp_path):
    install = "daemon", "install", "--root", tmp_path
    assert [run(*install).exit_code for _ in range(2)] == [0, 0]
    (unit := tmp_path / UNIT_PATH).write_text("[Unit]\nDescription=Harbour bookings\n")
    result = run(*install)
    assert (result.exit_code, f"{unit}: it exists and is not" in result.stderr) == (2, True)
    assert "Harbour" in unit.read_text()
