"""Batch scripts, under `berth sbatch` and `berth run`, on a real daemon."""

import os
import re
from pathlib import Path

import pytest

from tests.support.processes import wait_for
from tests.support.workstation import CPUS

CASES = Path(__file__).parents[4] / "shared/cases/tasks"
CARDS = {"uuid": "GPU-a", "name": "NVIDIA L4"}, {"uuid": "GPU-b", "name": "NVIDIA A100-PCIE-40GB"}
GATE = "touch up-$SLURM_JOB_ID; until [ -e gate-$SLURM_JOB_ID ]; do sleep 0.05; done"


def script(station, *lines, name="job.sbatch"):
    (station.folder / name).write_text("\n".join(["#!/bin/bash", *lines, ""]))
    return name


def sbatch(station, *arguments, **env):
    result = station.berth("sbatch", "--parsable", *arguments, **env)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def test_a_script_is_run_as_it_was_at_submission(station):
    first = sbatch(station, "--hold", script(station, "#SBATCH -t 5", 'echo first "$@"'), "a b")
    name = script(station, "#SBATCH -t 5", "echo second")
    second = station.berth("run", "-d", "--hold", name).stdout.strip()
    (station.folder / name).unlink()
    station.berth("release", first, second)
    assert station.wait(first, second) == 0
    assert (station.log(first), station.log(second)) == ("first a b\n", "second\n")
    assert station.words(f"slurm-{first}.out") == ["first", "a", "b"]
    assert station.row(first)["timeLimitSeconds"] == 300
    assert not list(station.home.logs.glob("*/*.script"))


def test_an_arrays_tasks_have_their_own_ids_files_and_variables(station):
    names = "JOB_ID ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_COUNT JOB_NAME SUBMIT_DIR MEM_PER_NODE"
    show = " ".join(f"$SLURM_{name}" for name in names.split())
    lines = "#SBATCH -a 3,5 -J x --mem=80M -o new/%x-%a.out -e %j.err", f"echo {show}; echo e >&2"
    job = int(sbatch(station, script(station, *lines)))
    assert station.wait(job) == 0
    rest = ["2", "x", str(station.folder), "80"]
    assert station.words("new/x-3.out") == [str(job + 1), str(job), "3", *rest]
    assert station.words("new/x-5.out") == [str(job + 3), str(job), "5", *rest]
    assert station.words(f"{job + 3}.err") == ["e"]
    assert [row["id"] for row in station.json("queue", job + 3)["jobs"]] == [f"{job}.5"]
    assert (station.row(job + 3)["id"], station.log(job + 3)) == (
        f"{job}.5",
        station.log(f"{job}.5"),
    )
    assert station.submit("true") == str(job + 4)
    assert station.wait(station.berth("rerun", job + 3).stdout.strip() + ".5") == 0


@pytest.mark.parametrize("name", ["back\\slash", "100%j"])
def test_neither_a_folders_name_nor_a_jobs_is_a_pattern(station, name):
    (station.folder / name).mkdir()
    job = sbatch(station, "-D", name, "-J", "/%j$(id)", "-o", "%x-%j", "--wrap=echo here")
    assert station.wait(job) == 0
    assert station.words(f"{name}/%j$(id)-{job}") == ["here"]


def test_flags_of_run_keep_their_meanings_and_win(station):
    lines = (
        "#SBATCH -t 5 -c 999 --gres=gpu:9 -J a --mem=70M",
        "echo $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME",
    )
    refused = station.berth("run", name := script(station, *lines))
    assert (refused.exit_code, "job.sbatch:2: --gres=gpu:9" in refused.stderr) == (2, True)
    status, out, err = station.run("-c", "1", "-g", "0", "-t", "9s", "-n", "b", name)
    assert (status, out) == (0, b"1 b\n")
    row = station.row(re.search("job ([0-9]+) runs", err)[1])
    assert (row["timeLimitSeconds"], row["memoryBytes"]) == (9, 70 << 20)
    assert "#SBATCH lines are ignored" in station.berth("run", "-d", "bash", name).stderr


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared is absent")
def test_the_sample_script_needs_a_gpu_and_its_mail_line_only_warns(station):
    refused = station.berth("run", CASES / "job.sbatch")
    assert (refused.exit_code, "job.sbatch:3: --gres=gpu:1" in refused.stderr) == (2, True)
    station.set_gpus(CARDS[0])
    accepted = station.berth("run", "--hold", "--cpus", 1, CASES / "job.sbatch")
    assert "job.sbatch:9: --mail-type=END has no effect" in accepted.stderr
    assert "job.sbatch:6: --time=00:00:02 is rounded up to 1m" in accepted.stderr
    row = station.row(accepted.stdout.strip())
    assert (row["name"], row["gpuCount"], row["tasks"], row["timeLimitSeconds"]) == (
        "train",
        1,
        4,
        60,
    )


def test_a_type_of_gpu_is_that_type(station):
    station.set_gpus(*CARDS)
    jobs = [sbatch(station, f"--gres=gpu:{kind}:1", "--wrap=true") for kind in ("a100", "l4")]
    assert station.wait(*jobs) == 0
    assert [station.row(job)["gpuIndices"] for job in jobs] == [[1], [0]]


def test_an_output_file_that_cannot_be_opened_fails_the_job_and_says_why(station):
    os.mkfifo(station.folder / "pipe")
    job = sbatch(station, "-o", "pipe", "--wrap", "touch ran-anyway")
    assert (station.wait(job), "/pipe: no such device" in station.log(job)) == (126, True)
    assert not (station.folder / "ran-anyway").exists()


def test_export_and_a_job_submitted_from_a_job(station):
    inner = "sbatch --parsable -o inner.out --wrap 'echo [$SLURM_ARRAY_TASK_ID] [$A] $B' > inner"
    job = sbatch(station, "-a", "7", "--export=B=2,PYTHONPATH", "--wrap", inner, A="1")
    assert station.wait(job) == 0
    assert station.wait(*station.words("inner")) == 0
    assert station.words("inner.out") == ["[]", "[]", "2"]


def test_singleton_and_the_other_dependencies(station):
    first = sbatch(station, "-J", "one", "--mem=64M", "--wrap", f"{GATE}; exit 1")
    kinds = "singleton", f"afterok:{first}", f"afternotok:{first}", f"after:{first}"
    names = "one", "b", "c", "d"
    jobs = [
        sbatch(station, "-J", n, "-d", k, "--wrap=true") for n, k in zip(names, kinds, strict=True)
    ]
    assert [station.codes(job) for job in jobs[:3]] == [["Dependency"]] * 3
    assert "Dependency" not in station.codes(jobs[3])
    station.release(first)
    assert [station.wait(job) for job in jobs] == [0, 143, 0, 0]


def test_a_partition_is_a_queue_or_a_name_for_the_machine(fresh):
    assert "berth config --partitions" in fresh.berth("sbatch", "-p", "gpu", "--wrap=true").stderr
    fresh.berth("config", "--partitions", "gpu")
    assert fresh.wait(sbatch(fresh, "-p", "gpu", "--wrap=true")) == 0
    fresh.home.queue_file.write_text("""
        partitions:
          - name: default
            placementrules: [{name: provided}, {name: fixed, value: root.normal}]
            queues: [{name: root, submitacl: '*', queues: [{name: normal}, {name: long}]}]""")
    assert fresh.wait(job := sbatch(fresh, "-p", "long", "--wrap=true")) == 0
    assert fresh.row(job)["queue"] == "root.long"
    assert fresh.berth("sbatch", "-p", "lnog", "--wrap=true").exit_code == 2
    said = fresh.berth("run", "-d", "--queue", "lnog", "true").stderr
    assert 'goes to queue root.normal, not to "lnog": rule 1 (provided): root.lnog does not' in said
    assert "goes to" not in fresh.berth("run", "-d", "--queue", "long", "true").stderr


@pytest.mark.skipif(CPUS < 2, reason="kernel feature: two CPUs")
def test_srun_starts_each_task_on_its_own_cpu_and_card(station):
    station.set_gpus(*CARDS)
    show = "sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $CUDA_VISIBLE_DEVICES $(nproc)'"
    alone = "mkdir card$CUDA_VISIBLE_DEVICES && sleep .2 && rmdir card$CUDA_VISIBLE_DEVICES"
    turn = f"srun -n1 --gres=gpu:1 sh -c '{alone}' || echo shared &"
    lines = "#SBATCH --ntasks-per-node=2 -c 1 --gpus-per-task=1", f"srun -l {show} | sort"
    job = sbatch(
        station,
        script(station, *lines, *[turn] * 3, "wait", "srun sh -c 'exit $((SLURM_PROCID + 3))'"),
    )
    assert (station.wait(job), station.log(job)) == (4, "0: 0/2 0 1\n1: 1/2 1 1\n")


def test_steps_are_numbered_and_one_within_another_does_not_wait_for_it(station):
    steps = "srun -o step%s echo one", "srun --exact srun --exact -o step%s echo two"
    assert station.wait(sbatch(station, script(station, *steps))) == 0
    assert (station.words("step0"), station.words("step2")) == (["one"], ["two"])
    assert not list(station.home.logs.glob("*/*.steps"))


def test_a_signal_goes_to_the_tasks_or_with_b_to_the_script(station, lab):
    task = f"""sh -c 'trap "echo task" USR1; sleep 60 & {GATE}; kill $!'"""
    job = sbatch(
        station, script(station, "trap 'echo script' USR1", f"srun {task} &", "wait; wait")
    )
    wait_for("its task", (station.folder / f"up-{job}").exists)
    lab(f"scancel {job} --signal USR1")
    wait_for("the signal", lambda: station.log(job))
    lab(f"scancel -b -s 10 {job}")
    wait_for("the signal", lambda: "script" in station.log(job))
    station.release(job)
    assert (station.wait(job), station.log(job)) == (0, "task\nscript\n")


def test_slurms_own_commands_show_and_change_jobs(station, lab):
    said = lab("printf '#!/bin/sh\\nexit 3' | sbatch -H -J sweep -a 1-4 -t 90")
    job = said.removeprefix("Submitted batch job ").strip()
    lab(f"scancel {job}_[2-3] && scontrol update JobId={job} TimeLimit=2:00:00")
    listed = lab("squeue --me -h -t PD -o '%i %.7j %t %l %R'")
    assert listed == f"{job}_[1,4]   sweep PD 2:00:00 (JobHeldUser)\n"
    lab(f"scontrol release {job}")
    assert station.wait(job) == 3
    assert lab(f"sacct -o JobID,state,exit --parsable2 -j {job}_1 -j {job}_2").split() == [
        *("JobID|State|ExitCode", f"{job}_1|FAILED|3:0", f"{job}_2|CANCELLED|0:0")
    ]
    assert lab("srun --mem=99 -l sh -c 'echo $SLURM_MEM_PER_NODE; exit 5'", 5) == "0: 99\n"
    assert "the value is empty" in lab("scancel --me --name=", 2)
    lab("sbatch -H -J a=1,b=2 --wrap true && sbatch -H -J a=1 --wrap true && scancel -n a=1,b=2")
    assert lab("squeue -h -n a=1,b=2 -o %j") == "a=1\n"
    lab("scancel -n a=1")


def test_shims_replace_no_other_program(station, tmp_path):
    (tmp_path / "srun").write_text("Slurm's own")
    assert "is not Berth's" in station.berth("shims", tmp_path).stderr
    station.berth("shims", "--remove", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["srun"]
