"""A real daemon in a folder of its own, and the ways to use it. It leaves nothing behind."""

import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil
from click.testing import CliRunner

from berth.cli import main
from berth.host.client.connection import Client
from berth.host.storage.home import Home
from berth.machine.sockets import peer
from tests.support import fake_nvml
from tests.support.command import BERTH
from tests.support.processes import wait_for

CPUS = len(os.sched_getaffinity(0))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Station:
    """`folder` is where jobs run. Other users can reach it, which they cannot pytest's."""

    def __init__(self, home="home", **env):
        self.folder = Path(tempfile.mkdtemp(prefix="berth-"))
        self.folder.chmod(0o1777)
        self.home = Home(self.folder / home)
        self._cards = self.folder / "gpus"
        self.set_gpus()
        paths = str(fake_nvml.libraries()), os.environ.get("LD_LIBRARY_PATH")
        self.env = {
            "BERTH_HOME": str(self.home.path),
            "BERTH_SHARED_HOME": str(self.folder / "no-shared-home"),
            "BERTH_GRACE": "0.5s",
            "BERTH_LINGER": "false",
            "FAKE_GPUS": str(self._cards),
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths)),
            "CUDA_MPS_PIPE_DIRECTORY": str(self.folder / "mps"),
            **env,
        }
        self._children = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in self._children:
            with child:
                child.kill()
        # Supervisors end their jobs on TERM. They, and the daemon, are known by their variables.
        while ours := list(filter(self._is_ours, psutil.process_iter())):
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            time.sleep(0.05)
        shutil.rmtree(self.folder)

    def _is_ours(self, process):
        with suppress(psutil.Error):
            own = process.environ().get("FAKE_GPUS") == self.env["FAKE_GPUS"]
            return own and process.pid != os.getpid()

    def set_gpus(self, *cards):
        fake_nvml.write(self._cards, cards)

    def berth(self, *arguments, given=None, **env):
        """In this process, which suits all but attached commands."""
        with chdir(self.folder):
            words = list(map(str, arguments))
            return CliRunner().invoke(main, words, given, self.env | env, catch_exceptions=False)

    def spawn(self, *arguments, env=None, **options):
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        env = {k: v for k, v in (os.environ | self.env | (env or {})).items() if v is not None}
        self._children.append(
            subprocess.Popen([*BERTH, *arguments], env=env, cwd=self.folder, **options)
        )
        return self._children[-1]

    def run(self, *arguments, given=b"", **options):
        client = self.spawn("run", *arguments, **options)
        out, err = client.communicate(given, timeout=60)
        return client.returncode, out, err.decode()

    def submit(self, script, *flags, **env):
        result = self.berth("run", "-d", *flags, "--", "sh", "-c", script, **env)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    def hold(self, *flags, first=":", then=":"):
        """A job that has started, and that runs until `release`."""
        gate = "until [ -e gate-$BERTH_JOB_ID ]; do sleep 0.05; done"
        job = self.submit(f"{first}; touch up-$BERTH_JOB_ID; {gate}; {then}", *flags)
        wait_for(f"job {job} to start", (self.folder / f"up-{job}").exists)
        return job

    def hold_machine(self, *flags, **scripts):
        return self.hold("--cpus", CPUS, "--memory", "256M", *flags, **scripts)

    def release(self, job):
        (self.folder / f"gate-{job}").touch()

    def wait(self, *jobs):
        return self.berth("wait", *jobs).exit_code

    def json(self, *arguments):
        result = self.berth(*arguments, "-o", "json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def row(self, job):
        return self.json("explain", job)["jobs"][0]

    def codes(self, job):
        return [each["code"] for each in self.row(job)["reasons"]]

    def why(self, job):
        return "; ".join(each["message"] for each in self.row(job)["reasons"])

    def log(self, job):
        return self.berth("logs", job).stdout

    def words(self, name):
        path = self.folder / name
        return path.read_text().split() if path.exists() else []

    def page(self):
        """Its address, and this user's token."""
        address, _, token = self.berth("page").stdout.strip().partition("#token=")
        assert address.startswith("http://127.0.0.1:")
        return address, token

    def daemon_pid(self):
        if connection := Client(self.home).reach():
            with connection:
                return peer(connection)[0]
        return None

    def kill_daemon(self):
        if pid := self.daemon_pid():
            os.kill(pid, signal.SIGKILL)
            wait_for("the daemon to die", lambda: not is_alive(pid))
        return pid


def survive_kills(station, kills, seed=0):
    """Submit arrays while the daemon is killed. Returns the tasks accepted, run and recorded."""
    chance, accepted = random.Random(seed), []

    def kill():
        for _ in range(kills):
            wait_for("a daemon", station.daemon_pid)
            time.sleep(chance.uniform(0, 0.25))
            station.kill_daemon()

    killer = threading.Thread(target=kill)
    killer.start()
    script = "echo $BERTH_JOB_ID.$BERTH_ARRAY_INDEX >> ran; exit $BERTH_ARRAY_INDEX"
    while killer.is_alive():
        job = station.submit(script, "--array", "0-3")
        accepted += [f"{job}.{index}" for index in range(4)]
        time.sleep(0.02)
    station.wait()
    recorded = {row["id"]: row["exitStatus"] for row in station.json("queue", "--ended")["jobs"]}
    return accepted, station.words("ran"), recorded
