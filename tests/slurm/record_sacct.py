"""Record a real Slurm's exports of a mix of jobs: `python -m tests.slurm.record_sacct`."""

import time
from pathlib import Path

from tests.slurm.site import isolate, slurm, until

RECORDED = Path(__file__).with_name("recorded")
ACCOUNTS = [("science", "root", 1), ("physics", "science", 1), ("bio", "science", 1)]
USERS = [("ann", "physics", 1), ("bob", "physics", 1), ("ann", "bio", 1), ("cy", "bio", 1)]
EXPORTS = {
    "usual": "-XDP -o JobID,User,Account,Submit,Start,End,Elapsed,Timelimit,AllocTRES,State",
    "steps": "-DP -o JobID,JobName,User,Account,Partition,Submit,Eligible,Start,End,Elapsed,"
    "Timelimit,ReqTRES,AllocTRES,NNodes,NodeList,State,ExitCode",
    "raw": "-Dp -o JobName,State,AllocTRES,ElapsedRaw,TimelimitRaw,Start,Account,User,JobIDRaw",
    "free_text": "-XDP -o Constraints,JobID,JobName,Start,End,User,Account,AllocTRES,Comment,State,"
    "Elapsed",
    "no_elapsed": "-XDP -o End,Start,AllocTRES,State,Account,User,JobID,JobName",
    "all": "-XDP -o ALL",
}


def submit(site, user, account, flags, script, *more):
    flags = "--parsable", "-o", "/dev/null", "-A", account, *flags.split(), *more
    return site.run("sbatch", *flags, "--wrap", script, user=user).strip()


def state(site, job):
    return site.run("squeue", "-h", "-j", job, "-t", "all", "-o", "%T").strip()


def run_jobs(site):
    def ann(*arguments):
        return submit(site, "ann", "physics", *arguments)

    timed_out = submit(site, "cy", "bio", "--gres=gpu:t4:1 -t 1", "sleep 500")
    ann("-c 4 --gres=gpu:a100:2 --mem=64G -t 90", "srun sleep 2; srun sleep 3")
    ann("--gres=gpu:1 --mem=1500M", "sleep 4; false", "-J", "a|b|c", "--comment", "x|y")
    ann("-c 2", "sleep 2", "-J", '#"quoted", name')
    ann("--gres=gpu:1", "sleep 1 | cat\nsleep 1 | cat\ntrue")
    submit(site, "bob", "physics", "--array=1-5%2 --gres=gpu:1 -t 1-02:00:00", "sleep 2")
    submit(site, "bob", "physics", "-N 2 --gres=gpu:a100:3 --mem=2G", "srun sleep 4")
    submit(site, "ann", "bio", "-N 3 --gres=gpu:1", "srun sleep 3")
    submit(site, "ann", "bio", "--gres=gpu:1 : -A bio --gres=gpu:t4:2", "sleep 3")
    never = ann("-p closed --gres=gpu:4", "true")
    ann("-p closed --array=1-9 --gres=gpu:1", "true")
    for action in "scancel", "scontrol requeue":
        job = submit(site, "cy", "bio", "--gres=gpu:2", "sleep 6")
        until(lambda job=job: state(site, job) == "RUNNING")
        time.sleep(3)
        site.run(*action.split(), job)
    until(lambda: state(site, job) == "PENDING")
    site.run("scontrol", "update", f"job={job}", "StartTime=now")
    site.run("scancel", never)
    victim = submit(site, "bob", "physics", "-w n1 -c 16 --gres=gpu:4", "sleep 500")
    until(lambda: state(site, victim) == "RUNNING")
    time.sleep(3)
    ann("-p urgent -w n1 -c 16 --gres=gpu:4", "sleep 2")
    until(lambda: state(site, timed_out) == "TIMEOUT")
    running = submit(site, "cy", "bio", "--gres=gpu:a100:1", "sleep 500")
    until(lambda: state(site, running) == "RUNNING")
    time.sleep(8)


if __name__ == "__main__":
    isolate(__spec__.name)
    with slurm() as site:
        site.new_cluster("site", ACCOUNTS, USERS)
        run_jobs(site)
        RECORDED.mkdir(exist_ok=True)
        for name, flags in EXPORTS.items():
            text = site.run("sacct", "-a", "-S", "now-1hour", *flags.split())
            (RECORDED / f"{name}.txt").write_text(text.replace(str(site.top), "/home"))
