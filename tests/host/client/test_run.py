"""`berth run`, attached, as a shell sees it."""

import fcntl
import os
import resource
import select
import signal
import subprocess
import sys
import termios

import pytest

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import CallerContext, Command, JobRef, JobSpec, NewJob, new_token
from berth.host.supervisor.messages import Signal
from tests.support.processes import wait_for
from tests.support.workstation import CPUS, Station

NOFILE = resource.RLIMIT_NOFILE


def at_terminal(station, terminal, *arguments):
    return station.spawn(
        *arguments,
        env={"PS1": "ready> ", "HISTFILE": os.devnull},
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )


def test_the_streams_and_the_status_are_the_jobs(station):
    data = os.urandom(3 << 20)
    status, out, err = station.run("sh", "-c", "cat; echo oops > /dev/stderr; exit 7", given=data)
    assert (status, out == data) == (7, True)
    assert "runs on CPU" in err
    assert err.endswith("oops\n")


def test_arguments_folder_and_environment_arrive_untouched(station):
    words = [b"a b", b"$HOME", b"*", b"", b"--cpus", b"\xff\n'"]
    script = 'printf "%s|" "$@" "$PWD" "$ODD" "$(umask)"'
    _, out, _ = station.run("--", "sh", "-c", script, "sh", *words, env={"ODD": "x=\n"}, umask=0o27)
    assert out.split(b"|") == [*words, bytes(station.folder), b"x=\n", b"0027", b""]


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        (["no-such-command"], 127, "no-such-command: command not found"),
        (["/etc/passwd"], 126, "permission denied"),
        (["sh", "-c", "kill -USR1 $$"], 128 + signal.SIGUSR1, ""),
    ],
)
def test_statuses_are_a_shells(station, command, status, said):
    code, out, err = station.run(*command)
    assert (code, out) == (status, b"")
    assert said in err


def signals_in(mask):
    """Without glibc's own two, which no program can set, and which `make` leaves ignored."""
    return [number for number in signal.valid_signals() if int(mask, 16) >> (number - 1) & 1]


def test_a_job_inherits_no_descriptor_and_no_ignored_signal(station):
    job = station.submit("ls /proc/$$/fd; grep -E 'SigIgn|SigBlk' /proc/self/status | cut -f2")
    assert station.wait(job) == 0
    *descriptors, blocked, ignored = station.log(job).split()
    assert (descriptors, signals_in(blocked), signals_in(ignored)) == (["0", "1", "2"], [], [])


def test_ctrl_c_reaches_a_running_job(station):
    script = "trap 'exit 9' INT; echo up; while :; do sleep 0.05; done"
    client = station.spawn("run", "sh", "-c", script)
    assert client.stdout.readline() == b"up\n"
    client.send_signal(signal.SIGINT)
    assert client.wait(30) == 9


def test_ctrl_c_cancels_a_job_that_waits(station):
    job = str(int(station.hold_machine()) + 1)
    client = station.spawn("run", "true")
    assert any(b"waits: needs" in line for line in client.stderr)
    client.send_signal(signal.SIGINT)
    assert client.wait(30) == 130
    assert station.row(job)["state"] == "cancelled"


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("flags", [[], ["-d"]])
def test_ctrl_c_before_the_client_has_the_id_leaves_no_job_unseen(
    station, monkeypatch, stored, flags
):
    ask = Client.ask

    def interrupted(client, request, answer):
        monkeypatch.undo()
        if stored:
            ask(client, request, answer)
        raise KeyboardInterrupt

    monkeypatch.setattr(Client, "ask", interrupted)
    result = station.berth("run", *flags, "touch", name := f"unseen-{len(flags)}")
    assert result.exit_code == 130
    if flags:
        assert "the job may go on" in result.stderr
    else:
        assert station.wait(result.stderr.split()[2]) == 143
        assert not (station.folder / name).exists()


def test_ctrl_c_just_before_the_command_starts_reaches_it(station):
    here, client = CallerContext.here(), Client(station.home)
    new_job = NewJob(
        JobSpec("j", attached=True), here.program(((Command((b"sleep", b"20"), b"/"),),))
    )
    station.json("queue")
    [job] = client.ask(protocol.Submit(new_token(), (new_job,)), protocol.Accepted).jobs
    with client.exchange(protocol.Attach(JobRef(job))) as (_, channel):
        channel.send(Signal(signal.SIGINT))  # The supervisor starts on a client's first message.
        assert station.wait(job) == 130


def test_a_closed_pipe_ends_the_job(station):
    client = station.spawn("run", "yes")
    client.stdout.readline()
    client.stdout.close()
    assert client.wait(30) == 128 + signal.SIGPIPE


def test_a_job_outlives_its_client_and_can_be_attached_again(station):
    script = "echo $BERTH_JOB_ID; until [ -e again ]; do echo tick; sleep 0.05; done; exit 4"
    first = station.spawn("run", "sh", "-c", script)
    job = first.stdout.readline().decode().strip()
    first.send_signal(signal.SIGHUP)
    first.wait()
    second = station.spawn("attach", job)
    assert second.stdout.readline() == b"tick\n"
    (station.folder / "again").touch()
    assert second.wait(30) == 4


def test_a_terminal_gets_a_pty_with_job_control(station):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    before, seen = termios.tcgetattr(theirs), bytearray()

    def converse(typed, expected):
        os.write(ours, typed)
        while expected not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen.extend(os.read(ours, 4096))
        seen.clear()

    client = at_terminal(station, theirs, "run", "bash", "--norc")
    converse(b"", b"ready> ")
    converse(b"stty size\r", b"31 97")
    converse(b"sh -c 'echo $((6 * 7))s; exec sleep 99'\r", b"42s")
    converse(b"\x03", b"ready> ")
    converse(b"echo $BERTH_JOB_ID > id; echo $((6 * 8))s\r", b"48s")
    converse(b"\x1d", b"detached")
    assert client.wait(30) == 0
    client = at_terminal(station, theirs, "attach", *station.words("id"))
    converse(b"", b"runs on")
    os.write(ours, b"exit 5\r")
    assert client.wait(30) == 5
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--cpus", CPUS + 1], f"This machine has {CPUS} CPUs"),
        (["--memory", "900T"], "GiB of memory for jobs"),
        (["--gpus", 1], "no GPU"),
        (["--gpus", 2**31 - 1, "--gpu-memory", "900T"], "no GPU"),
        (["--", "x" * (9 << 20)], "may take 8 MiB"),
        (["--queue", "big"], "no queues.yaml"),
        (["--after", 10**9], "there is no job 1000000000"),
        (["--cpus", 0], "not a whole number from 1"),
        (["--memory", "lots"], "such as 512M"),
        (["--time", "90"], "such as 90s"),
        (["--array", "5-1"], "such as 0-99"),
        (["--array", "0-999999999"], "at most 100,000"),
        (["--name", "x" * 300], "1 to 253 characters"),
    ],
)
def test_what_can_never_run_is_refused_at_once(station, flags, said):
    result = station.berth("run", *flags, "true")
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr
    assert not station.json("queue")["jobs"]


def test_off_linux_it_says_so_in_one_line(station, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        result = station.berth("run", "true")
    assert result.exit_code == 2
    assert result.stderr == "error: running jobs needs Linux; `berth plan` works here\n"


def test_the_client_loads_nothing_heavy(station):
    _, _, err = station.run("-p1", "true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "berth.host.client.session" in loaded
    assert not loaded & {"numpy", "aiohttp", "asyncio", "berth.engine", "sqlite3", "rich"}


def test_racing_clients_start_one_daemon_even_in_a_long_path():
    with Station(home="/".join(["deep" * 20] * 4)) as station:
        clients = [station.spawn("run", "-d", "true", stdin=subprocess.DEVNULL) for _ in range(5)]
        assert sorted(int(client.communicate()[0]) for client in clients) == [1, 2, 3, 4, 5]
        assert station.wait(1, 2, 3, 4, 5) == 0
        assert station.home.daemon_log.read_text().count("\n") == 1
        assert "has stopped" in station.berth("daemon", "stop").stdout
        assert station.daemon_pid() is None
        assert "No daemon" in station.berth("daemon", "stop").stdout


def test_logs_follow_a_job_to_its_end(station):
    job = station.hold(first="echo one", then="echo two >&2")
    follower = station.spawn("logs", "-f", job)
    assert follower.stdout.readline() == b"one\n"
    station.release(job)
    assert follower.communicate(timeout=30)[0] == b"two\n"


def test_a_job_takes_after_its_own_client_and_not_the_first(fresh):
    def first():
        resource.setrlimit(NOFILE, (200, resource.getrlimit(NOFILE)[1]))
        for number in (signal.SIGTSTP, signal.SIGTTOU, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)

    script = 'ulimit -n; grep SigIgn /proc/self/status | cut -f2; echo "${LC_CTYPE-unset}"'
    no_locale = dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"))
    for start, limit in ((first, 200), (None, resource.getrlimit(NOFILE)[0])):
        _, out, _ = fresh.run("sh", "-c", script, env=no_locale, preexec_fn=start)
        files, ignored, locale = out.decode().split()
        assert (int(files), signals_in(ignored), locale) == (limit, [], "unset")


def test_a_job_submitted_by_a_job_gets_its_own_defaults(station):
    station.wait(parent := station.submit("env -0", "--array", "7", OMP_NUM_THREADS=None))
    env = dict(entry.split("=", 1) for entry in station.log(f"{parent}.7").split("\0")[:-1])
    script = 'echo $OMP_NUM_THREADS "${BERTH_ARRAY_INDEX-none}" $PET_MASTER_PORT'
    station.wait(child := station.submit(script, "--cpus", CPUS, **env | {"MASTER_PORT": "5"}))
    assert station.log(child).split() == [str(CPUS), "none", "5"]


def test_a_terminal_is_restored_when_the_client_gets_term(station):
    ours, theirs = os.openpty()
    before = termios.tcgetattr(theirs)
    client = at_terminal(station, theirs, "run", "sleep", "99")
    wait_for("raw mode", lambda: termios.tcgetattr(theirs) != before)
    client.terminate()
    assert client.wait(30) == 128 + signal.SIGTERM
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


def test_a_bad_setting_of_the_daemon_is_named(fresh):
    assert '"5" is not a time' in fresh.berth("run", "true", BERTH_GRACE="5").stderr


def test_names_that_are_not_utf8_do_not_stop_the_daemon():
    with Station(home=os.fsdecode(b"odd\xff")) as station:
        assert "odd\\udcff" in station.json("doctor")["facts"]["daemon"]
        (station.home.logs / f"{os.geteuid()}/1.log").mkdir(parents=True)
        assert station.wait(job := station.submit("true")) == 126
        assert station.row(job)["message"].endswith("1.log: is a directory")
