"""Other people's batch scripts, which are theirs and so are read from clones of their repositories.

    CLONES=FOLDER .venv/bin/pytest tests/formats/slurm/check_public_scripts.py

`answers.json` names each script's repository on GitHub, its commit and its path.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.formats.slurm.test_against_slurm import ANSWERS, assert_as_in_slurm


@pytest.mark.parametrize("name", ANSWERS["public"])
def test_a_public_script_gets_what_slurm_gives_it(name):
    answer = ANSWERS["public"][name]
    clone = Path(os.environ["CLONES"], Path(answer["repository"]).name)
    show = "git", "-C", clone, "show", f"{answer['commit']}:{answer['path']}"
    assert_as_in_slurm(name, subprocess.check_output(show).decode(), answer)
