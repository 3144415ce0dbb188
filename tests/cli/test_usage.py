"""`berth usage` on traces."""

import csv
import json
import random
from zoneinfo import ZoneInfo

import pytest

from berth.formats.usage import config_map, latest_part
from berth.model.usage import IDLE, Amounts, History, Span, UsageKey
from berth.model.usage_report import Window, summarise
from tests.support.command import run

HEADER = "JobID|JobName|User|Account|Start|End|AllocTRES|State\n"
SACCT = f"""{HEADER}\
1|a|b|ann|physics|2025-01-31T22:00:00|2025-02-01T02:00:00|cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=4G|COMPLETED
1.batch|batch||physics|2025-01-31T22:00:00|2025-02-01T02:00:00|cpu=8,gres/gpu=2,mem=4G|COMPLETED
2_1|c|bob|physics|2025-02-03T00:00:00|2025-02-03T01:00:00|cpu=1,gres/gpu=1,mem=512M|PREEMPTED
2_1|c|bob|physics|2025-02-03T01:00:00|2025-02-03T03:00:00|cpu=1,gres/gpu=1,mem=512M|COMPLETED
2_[2-9]|c|cy|physics|Unknown|Unknown||PENDING
3|d|ann|biology|2025-02-03T02:00:00|Unknown|cpu=6,gres/gpu:t4=1,gres/gpu:a100=2,gres/gpumem=9G|RUNNING
"""


@pytest.fixture
def usage(tmp_path):
    def command(*flags, text=SACCT):
        (tmp_path / "log").write_text(text)
        return run("usage", tmp_path / "log", *flags)

    return command


def rows(result):
    found = json.loads(result.stdout)["rows"]
    return [tuple(each for each in row.values() if each is not None) for row in found]


def test_there_is_a_row_for_each_queue_and_user(usage):
    assert rows(result := usage("-o", "json")) == [
        ("biology", "ann", 3, 6, 0, 0),
        ("physics", "ann", 8, 32, 16, 0),
        ("physics", "bob", 3, 3, 1.5, 1),
    ]
    assert [each.split(": ", 1)[1] for each in json.loads(result.stdout)["warnings"]] == [
        "jobs that never started are left out: 1",
        "without Elapsed, jobs that still run count until the file's last time: 1",
    ]
    shown = usage().stdout.splitlines()
    assert shown[3].split() == ["physics", "bob", "3.00", "3.00", "1.50", "1.00"]
    assert shown[-1] == "14.00 GPU hours from 2025-01-31 22:00 to 2025-02-03 03:00."


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--by model", [("", 3), ("a100", 10), ("t4", 1)]),
        ("--by day", [("2025-01-31", 4), ("2025-02-01", 4), ("2025-02-03", 6)]),
        ("--by week", [("2025-01-27", 8), ("2025-02-03", 6)]),
        ("--by month", [("2025-01-01", 4), ("2025-02-01", 10)]),
        ("--by user --since 2025-01-31T23:30 --until 2025-02-01", [("ann", 1)]),
        ("--by user --until 2025-02-01T00:00+01:00", [("ann", 2)]),
        ("--by user --since 30m", [("ann", 1.5), ("bob", 0.5)]),
        ("--since 2026-01-01", []),
    ],
)
def test_hours_are_cut_to_the_window_and_the_periods(usage, flags, expected):
    assert [row[:2] for row in rows(usage(*flags.split(), "-o", "json"))] == expected


def test_exports_that_overlap_count_a_run_once(usage):
    later = SACCT.replace("02:00:00|Unknown", "02:00:00|2025-02-03T04:00:00")
    for text in (SACCT + later, later + SACCT):
        assert rows(usage("-o", "json", text=text)) == rows(usage("-o", "json", text=later))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("JobID|AllocCPUS|ReqMem|AllocGRES|Elapsed\n1|4|1Gc|gpu:v100:2|1-00:00:00", (48, 96, 96)),
        ("JobIDRaw|ElapsedRaw|AllocTRES|\n1|3600|cpu=1.50K,mem=1T|\n", (0, 1536, 1024)),
        ('JobID,Elapsed,AllocTRES\n1,30:00,"cpu=2,gres/gpu=4"', (2, 1, 0)),
        ("JobName|JobID|Elapsed|NCPUS\n#one\ntwo|1|01:00:00|2\n", (0, 2, 0)),
        ("JobID|Start|End|NCPUS\n1|1700000000|1700007200|1", (0, 2, 0)),
        ("timestamp,duration,num_gpus,cluster\n2017/10/9 7:00,1.800,2000,a", (1, 0, 0)),
        ("1 0 5 7200 4 -1 -1 4 120 -1 1 1 1 1 1 1 -1 -1", (0, 8, 0)),
        (
            "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time\n"
            "a,500,1024,1,250,0,7200",
            (0.5, 1, 2),
        ),
    ],
)
def test_other_columns_and_other_traces(usage, text, expected):
    [row] = rows(usage("-o", "json", text=text))
    assert row[2:5] == expected


def test_csv_holds_no_formula_and_no_control_character(usage):
    names = "=1+1", "@a", "-b", "a;=2", 'c,"d', "e\x1b[2J"
    line = "{}|j|{}|q|2025-01-01T00:00:00|2025-01-01T01:00:00|gres/gpu=1|COMPLETED\n"
    text = HEADER + "".join(line.format(*each) for each in enumerate(names))
    found = list(csv.DictReader(usage("-o", "csv", text=text).stdout.splitlines()))
    assert {row["user"] for row in found} == {"'=1+1", "'@a", "'-b", "a;'=2", 'c,"d', "e\\x1b[2J"}
    assert {row["gpuHours"] for row in found} == {"1.000000"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by day,week", "only one of day, week and month"),
        ("--by team", "'team' is not one of"),
        ("--since 01/02/2025", "is not a time such as 2025-01-31"),
        ("--since 2025-02-01 --until 2025-01-01", "--since must be before --until"),
        ("--cluster", "but not both"),
    ],
)
def test_bad_options(usage, flags, message):
    result = usage(*flags.split())
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_centuries_are_not_divided_into_days(usage):
    result = usage("--by", "day", text=SACCT.replace("2025-02-01T", "2925-02-01T"))
    assert (result.exit_code, "limit of 50 years" in result.stderr) == (2, True)


def test_idle_hours_are_no_row():
    usage = summarise([Span(IDLE, 0, 7200, Amounts(7200))], window=Window(3600))
    assert (usage.rows, usage.idle_gpu_hours) == ([], 1)


@pytest.mark.parametrize("period", ["day", "week", "month"])
def test_periods_add_up_to_the_whole_across_changes_of_the_clock(period):
    chance, spans = random.Random(0), []
    for _ in range(300):
        start, seconds = 1.7e9 + 3600 * chance.randrange(9000), chance.choice([0, 3600, 1e6])
        spans.append(Span(UsageKey("q"), start, start + seconds, Amounts(3600)))
    found = summarise(spans, [period], zone=ZoneInfo("Europe/Berlin")).rows
    assert sum(row.gpu_hours for row in found) == pytest.approx(300)


@pytest.mark.parametrize("name", ["cluster.json", "monday", "folder/usage.json"])
def test_a_snapshot_is_known_by_its_content(tmp_path, name):
    history = History([Span(UsageKey("root.a"), 1e9, 1e9 + 1, Amounts(3600))], 1e9 + 1)
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(config_map("past", "past", latest_part(history))))
    result = run("usage", tmp_path / name.partition("/")[0], "-o", "json")
    assert [row["gpuHours"] for row in json.loads(result.stdout)["rows"]] == [1]
