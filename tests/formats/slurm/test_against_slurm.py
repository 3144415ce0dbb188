"""Scripts get what Slurm 22.05 gave them on one node of this size, or a refusal of a line.

`answers.json` has its answers, also for the scripts of `check_public_scripts.py`.
"""

import io
import json
from pathlib import Path

import pytest

from berth.formats.errors import InputError
from berth.formats.slurm import values
from berth.formats.slurm.patterns import file_name
from berth.formats.slurm.request import Options, Site, read_request
from berth.formats.slurm.script import read_script

ANSWERS = json.loads(Path(__file__).with_name("answers.json").read_text())
CARDS = ["NVIDIA L40S"] * 4 + ["NVIDIA GeForce RTX 2080 Ti"] * 4 + ["NVIDIA RTX A4000"] * 4
SITE = Site("localhost", 64, 512 << 10, CARDS, dict.fromkeys(ANSWERS["partitions"], ""))
ONLY_SLURM_REFUSES = "--job-name=a\\ b", "--mem=2GiB", "--gpus-per-task=1"
ONLY_BERTH_REFUSES = "--qos", "--constraint", "--tmp"


@pytest.mark.parametrize("name", ANSWERS["written"])
def test_a_script_gets_what_slurm_gives_it(name):
    answer = ANSWERS["written"][name]
    assert_as_in_slurm(name, answer["script"], answer)


def assert_as_in_slurm(name, text, answer):
    def request():
        return read_request(Options(read_script("f", io.BytesIO(text.encode())).options), SITE, 999)

    lines = [line for line in text.split("\n") if line.startswith("#SBATCH")]
    unhonoured = [line for line in lines if _is_unhonoured(line)]
    if name in ONLY_SLURM_REFUSES:
        assert (request().cpus, "refused" in answer) == (1, True)
    elif "refused" in answer or unhonoured:
        with pytest.raises(InputError) as refusal:
            request()
        assert text.split("\n")[refusal.value.line - 1] in (
            lines if "refused" in answer else unhonoured
        )
    else:
        got = request()
        ours = got.name or "job.sbatch", got.cpus, got.gpus, got.memory, got.time_limit
        assert ours == tuple(map(answer.get, ("name", "cpus", "gpus", "memory", "seconds")))
        assert (-got.priority, got.requeue is not False) == (answer["nice"], answer["requeue"])
        assert got.tasks == answer["tasks"] or "--export" in name  # There, `srun` had no PATH.
        array = values.array(answer["array"], 999) if answer["array"] else ((), 0)
        assert (got.indices, got.cap) == array
        got.variables.pop("SLURM_JOB_PARTITION", None)
        assert got.variables == answer["variables"]
        if "files" in answer:
            assert _files(got, answer["job"]) == answer["files"]


def _is_unhonoured(line):
    return line.removeprefix("#SBATCH").strip().startswith(ONLY_BERTH_REFUSES)


def _files(request, job):
    common = {"SLURM_JOB_ID": str(job), "SLURM_JOB_NAME": "job.sbatch", "SLURM_JOB_USER": "root"}
    common["SLURMD_NODENAME"] = "localhost"
    tasks = [common | {"SLURM_ARRAY_TASK_ID": str(n)} for n in request.indices] or [common]
    patterns = [each for each in (request.output, request.error) if each]
    return sorted({file_name(pattern, task) for task in tasks for pattern in patterns})
