"""Batch scripts as people save them, and what overrides or refuses their lines."""

import io

import pytest

from berth import quick_run
from berth.formats.errors import InputError
from berth.formats.slurm import values
from berth.formats.slurm.options import SBATCH, words_of
from berth.formats.slurm.request import Options, Site, exported, read_request
from berth.formats.slurm.script import MOST_BYTES, ignored_lines, read_script, script_named

CLEAN = "#!/bin/bash -l\n#SBATCH -J naïve -c 2\n\necho done\n"
CARDS = ["NVIDIA A100-SXM4-80GB", "NVIDIA A10", "NVIDIA A10"]
SITE = Site("lab", 8, 4096, CARDS, {"gpu": "", "long": "long"}, {"time": 3600, "gpus": 2})


def read(data):
    return read_script("job.sh", io.BytesIO(data))


def request(*lines, flags=()):
    script = read("".join(["#!/bin/sh\n", *(f"#SBATCH {line}\n" for line in lines)]).encode())
    given, _ = SBATCH.read(words_of("sbatch", flags))
    return read_request(Options(script.options, given), SITE, 100)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_it_is_the_same_however_it_was_saved(tmp_path, encoding, end):
    data = CLEAN.replace("\n", end).encode(encoding)
    assert read(data) == read(CLEAN.encode())
    assert read(data).interpreter == (b"/bin/bash", b"-l")
    (path := tmp_path / "job").write_bytes(data)
    assert script_named(str(path)) == str(path)


def test_a_windows_file_whose_first_line_was_mended_is_the_same_too():
    assert read(CLEAN.replace("\n", "\r\n").replace("\r", "", 1).encode()) == read(CLEAN.encode())


@pytest.mark.parametrize(
    ("command", "body", "said"),
    [
        ("./job", "set -e\n#SBATCH -c 2", "./job:3: this #SBATCH"),
        ("./job", "  #SBATCH -c 2", "./job:2: this #SBATCH"),
        ("bash -l job", "#SBATCH -c 2", "job: its #SBATCH lines are ignored"),
        ("python3 -u job", "#SBATCH -c 2", "job: its #SBATCH lines are ignored"),
        ("./job", "sbatch <<END\n#SBATCH -c 2\nEND", None),
        ("bash -o pipefail job", "#SBATCH -c 2", "job: its #SBATCH lines are ignored"),
        ("env A=1 nice -n 5 ./job", "#SBATCH -c 2", "./job: its #SBATCH lines are ignored"),
        ("timeout 5 sh job", "#SBATCH -c 2", "job: its #SBATCH lines are ignored"),
        ("env cat job", "#SBATCH -c 2", None),
        ("python -m submit job", "#SBATCH -c 2", None),
        ("cat job", "#SBATCH -c 2", None),
        ("bash", "#SBATCH -c 2", None),
    ],
)
def test_run_warns_of_lines_that_will_not_apply(command, body, said, tmp_path, monkeypatch):
    (tmp_path / "job").write_text(f"#!/bin/sh\n{body}\n")
    (tmp_path / "job").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    warning = ignored_lines(command.split())
    assert quick_run._may_be_batch(command.split()) or not warning
    assert warning.startswith(said) if said else warning is None


def test_a_script_that_could_run_keeps_its_bytes():
    assert read(data := b"#!/bin/sh\nprintf 'caf\xe9\r'\n").text == data


@pytest.mark.parametrize(
    ("data", "line", "said"),
    [
        (b"", 1, "starts with its interpreter"),
        (b"#!/bin/sh\n\n\0", 3, "binary"),
        ("#!/bin/sh\n#SBATCH \N{EN DASH}mem=4G".encode(), 2, "is not an option"),
        ("#!/bin/sh\n#SBATCH -J a\N{NO-BREAK SPACE}--gpus=1".encode(), 2, "no-break space"),
        (b"#!/bin/sh\n#SBATCH --time", 2, "needs a value"),
        (b"#!/bin/sh\n" + b"#" * MOST_BYTES, None, "4 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_place(data, line, said):
    with pytest.raises(InputError, match=said) as refusal:
        read(data)
    assert refusal.value.line == line


def test_lines_that_slurm_ignores_are_pointed_out():
    (late,) = read(b"#!/bin/sh\nset -e\n#SBATCH -c 4\n#SBATCH -t 5\n").warnings
    assert late.startswith("job.sh:3: this #SBATCH comes after a command")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--begin=now+1hour", "by the clock"),
        ("--reservation=x", "cannot honour"),
        ("--dependency=aftercorr:1", "afterok"),
        ("--dependency=afterok:1?afterok:2", "either"),
        ("--nodelist=gpu[1-2]", "the only node is lab"),
        ("--exclude=x,lab", "the only node is lab"),
        ("--gres=gpu:a100:2", "1 NVIDIA A100-SXM4-80GB, 2 NVIDIA A10"),
        ("--gpus=3", "your limit is 2 GPUs"),
        ("--ntasks=9", "the job needs 9 CPUs"),
        ("--time=61", "your limit is 1h"),
        ("--gpus=1 --gpus-per-node=2", "cannot go with"),
        ("--array=4000001", "at most 4,000,000"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(line, said):
    with pytest.raises(InputError, match=said) as refusal:
        request("-c 1", line)
    assert str(refusal.value).startswith(f"job.sh:3: {line.split()[-1]}: ")


def test_mail_account_and_comment_only_warn():
    warnings = request("--mail-type=ALL --mail-user=a", "-A lab", "--comment=x").warnings
    assert [each.split("=")[0] for each in warnings] == [
        *("job.sh:2: --mail-type", "job.sh:3: --account", "job.sh:4: --comment")
    ]


def test_the_command_line_wins_and_can_remove_a_line():
    got = request(
        "--mem=1G -t 5 --qos=high --no-requeue", flags=["--qos=", "--mem-per-cpu=9", "-c3"]
    )
    assert (got.memory, got.cpus, got.time_limit, got.requeue) == (27, 3, 300, False)


@pytest.mark.parametrize(("kind", "cards"), [("a100", (0,)), ("A10", (1, 2)), ("a100_80gb", (0,))])
def test_a_type_is_whole_words_of_a_cards_name(kind, cards):
    assert request(f"--gres=gpu:{kind}:1").cards == cards


def test_dependencies_and_partitions():
    got = request("-d afterok:1:2_3,afternotok:4,singleton,after:5 -p other,long")
    assert got.after == [
        (1, None, "success"),
        (2, 3, "success"),
        (4, None, "failure"),
        (5, None, "start"),
    ]
    assert (got.singleton, got.queue) == (True, "long")
    assert values.host_names("a[08-10,3]b,c") == ["a08b", "a09b", "a10b", "a3b", "c"]


@pytest.mark.parametrize(
    ("export", "names"), [("", "ABK"), ("NONE", "K"), ("A,C='x,y'", "ACK"), ("ALL,C=x", "ABCK")]
)
def test_export(export, names):
    assert "".join(sorted(exported(export, dict.fromkeys("ABK", ""), ["K"]))) == names
