import os
import subprocess

import pytest


@pytest.fixture
def lab(station):
    """A shell that has the shims. It returns what a command printed, unless that fails."""
    folder = station.folder / "shims"
    assert station.berth("shims", folder).exit_code == 0
    env = os.environ | station.env | {"PATH": f"{folder}:{os.environ['PATH']}"}

    def shell(command, status=0):
        done = subprocess.run(
            command,
            shell=True,
            env=env,
            cwd=station.folder,
            capture_output=True,
            text=True,
            input="",
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status == 2 else done.stdout

    return shell
