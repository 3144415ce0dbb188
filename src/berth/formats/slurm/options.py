"""Options as Slurm's commands read them, by the rules of `getopt_long`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from berth.formats.errors import InputError, place


class Word(NamedTuple):
    """One word of a command line or of a script."""

    text: str
    file: str
    line: int | None = None


class Option(NamedTuple):
    """An option under its long name. Without a value, `value` is None."""

    name: str
    value: str | None
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value:.80}"

    def error(self, cause: str) -> InputError:
        return InputError(self.file, self.line, f"{self}: {cause}")

    def warning(self, text: str) -> str:
        return f"{place(self.file, self.line)}: {self} {text}"


class Syntax:
    """A command's options, as in `J/job-name= H/hold nice?`. `=` is a value, `?` maybe one."""

    def __init__(self, text: str, aliases: Mapping[str, str] | None = None) -> None:
        self._takes: dict[str, str] = {}
        self._letters: dict[str, str] = {}
        self._aliases = aliases or {}
        for entry in text.split():
            letter, _, rest = entry.rpartition("/")
            self._letters[letter] = name = rest.rstrip("=?")
            self._takes[name] = rest[len(name) :]

    def read(
        self, words: Sequence[Word], *, anywhere: bool = False
    ) -> tuple[list[Option], list[Word]]:
        """The options, and the other words. Unless `anywhere`, the first of those ends options."""
        options, others, left = [], [], list(reversed(words))
        while left:
            word = left.pop()
            if word.text == "--":
                break
            if word.text == "-" or not word.text.startswith("-"):
                others.append(word)
                if anywhere:
                    continue
                break
            for name, value in self._spelled(word):
                if value is None and self._takes[name] == "=":
                    if not left:
                        raise InputError(word.file, word.line, f"--{name} needs a value")
                    value = left.pop().text
                options.append(Option(self._aliases.get(name, name), value, word.file, word.line))
        return options, [*others, *reversed(left)]

    def _spelled(self, word: Word) -> Iterable[tuple[str, str | None]]:
        if word.text.startswith("--"):
            start, equals, value = word.text[2:].partition("=")
            name = self._completed(start, word)
            if equals and not self._takes[name]:
                raise InputError(word.file, word.line, f"--{name} takes no value")
            yield name, value if equals else None
            return
        for at, letter in enumerate(word.text[1:], 2):
            if letter not in self._letters:
                raise InputError(word.file, word.line, f"there is no option -{letter}")
            name = self._letters[letter]
            yield name, (word.text[at:] or None) if self._takes[name] else None
            if self._takes[name]:
                return

    def _completed(self, start: str, word: Word) -> str:
        if start in self._takes:
            return start
        names = [name for name in self._takes if start and name.startswith(start)]
        if len({self._aliases.get(name, name) for name in names}) == 1:
            return names[0]
        either = " or ".join(f"--{name}" for name in names[:5])
        cause = f"--{start} could be {either}" if names else f"there is no option --{start:.80}"
        raise InputError(word.file, word.line, cause)


def words_of(command: str, arguments: Iterable[str]) -> list[Word]:
    return [Word(each, command) for each in arguments]


_COMMON = """
    A/account= acctg-freq= bb= bbf= b/begin= D/chdir= cluster-constraint= M/clusters= comment=
    C/constraint= container= contiguous S/core-spec= cores-per-socket= cpu-freq= cpus-per-gpu=
    c/cpus-per-task= deadline= delay-boot= d/dependency= m/distribution= e/error= x/exclude=
    exclusive? export= B/extra-node-info= gid= gpu-bind= gpu-freq= G/gpus= gpus-per-node=
    gpus-per-socket= gpus-per-task= gres= gres-flags= h/help hint= H/hold i/input= J/job-name=
    L/licenses= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus=
    network= nice? k/no-kill? F/nodefile= w/nodelist= N/nodes= n/ntasks= ntasks-per-core=
    ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= open-mode= o/output= O/overcommit
    s/oversubscribe p/partition= power= prefer= priority= profile= propagate? q/qos= Q/quiet reboot
    reservation= signal= sockets-per-node= spread-job switches= tasks-per-node= test-only
    thread-spec= threads-per-core= t/time= time-min= tmp= tres-per-task= uid= use-min-nodes
    v/verbose V/version wckey=
"""
_ALIASES = {"tasks-per-node": "ntasks-per-node"}
SBATCH = Syntax(
    f"""{_COMMON} a/array= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep=
    no-requeue parsable requeue W/wait wait-all-nodes= wrap=""",
    _ALIASES,
)
SRUN = Syntax(
    f"""{_COMMON} cpu-bind= cpu_bind= exact jobid= K/kill-on-bad-exit? l/label mpi= multi-prog
    overlap E/preserve-env pty u/unbuffered W/wait=""",
    _ALIASES | {"cpu_bind": "cpu-bind"},
)
