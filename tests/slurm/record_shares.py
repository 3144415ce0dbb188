"""Record the Fair Tree order of a real Slurm: `python -m tests.slurm.record_shares`."""

import csv
import json
import random
from pathlib import Path

from tests.slurm.site import USERS, isolate, slurm, until

RECORDED = Path(__file__).parents[1] / "queues/recorded/slurm_fair_tree.json"
CASES = 16


def made_up(seed):
    """Every fourth case has equal shares and few amounts of usage, and so has ties."""
    chance, has_ties = random.Random(seed), seed % 4 == 3
    accounts, users = [], []

    def shares():
        return 1 if has_ties else chance.choice([1, 1, 2, 3, 5, 10, 40])

    def grow(parent, depth):
        for letter in "abc"[: chance.randint(2, 3 if parent == "root" else 2)]:
            accounts.append((name := parent.removeprefix("root") + letter, parent, shares()))
            if depth > 1 and chance.random() < 0.7:
                grow(name, depth - 1)
            else:
                names = chance.sample(USERS, chance.randint(1, 3))
                users.extend((user, name, shares() if seed % 2 else 1) for user in names)

    grow("root", 1 + seed % 3)
    rates = [
        chance.choice([0, 100]) if has_ties else chance.randint(1, 9999) * (chance.random() > 0.15)
        for _ in users
    ]
    return accounts, users, rates


def record(site, seed):
    accounts, users, rates = made_up(seed)
    site.new_cluster(f"case{seed}", accounts, users)
    jobs = [
        site.start("srun", "-A", account, f"--mem={rate}", "sleep", "1", user=user)
        for (user, account, _), rate in zip(users, rates, strict=True)
        if rate
    ]
    for job in jobs:
        assert job.wait() == 0, job.stdout.read()
    until(lambda: not site.run("squeue", "-h"))
    site.restart_controller()

    def table():
        return list(csv.DictReader(site.run("sshare", "-alP").splitlines(), delimiter="|"))

    until(lambda: any(row["FairShare"] == "1.000000" for row in table()))
    parents, rows = {name: parent for name, parent, _ in accounts}, table()
    assert sum(bool(row["User"] and int(row["RawUsage"])) for row in rows) == len(jobs)
    return {
        "accounts": [
            {"name": name, "parent": parents[name], **figures(row)}
            for row in rows
            if not row["User"] and (name := row["Account"].strip()) != "root"
        ],
        "users": [
            {"name": row["User"], "account": row["Account"].strip(), **figures(row)}
            | {"fairShare": float(row["FairShare"])}
            for row in rows
            if row["User"]
        ],
    }


def figures(row):
    shares, usage = int(row["RawShares"]), int(row["RawUsage"])
    return {"shares": shares, "rawUsage": usage, "levelFS": row["LevelFS"]}


if __name__ == "__main__":
    isolate(__spec__.name)
    with slurm() as site:
        version = json.dumps(site.run("sshare", "--version").strip())
        cases = ",\n".join(json.dumps(record(site, seed)) for seed in range(CASES))
    RECORDED.write_text(f'{{"version": {version}, "cases": [\n{cases}\n]}}\n')
