"""The table that Slurm's `--parsable2` prints. It quotes nothing, though a name may hold a `|`."""

from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from re import Pattern

from berth.formats.errors import InputError
from berth.formats.traces.sheet import Row, Sheet
from berth.formats.traces.trace import Lines

_FREE_TEXT = (
    *("jobname", "constraints", "comment", "submitline", "workdir", "admincomment"),
    *("systemcomment", "extra", "wckey", "container", "licenses", "stdin", "stdout", "stderr"),
)
"""The columns that users write."""
_MOST_BARS = 10_000
_MOST_LINE_BREAKS = 100


class Parsable(Sheet):
    """`forms` says what the cells of some columns look like. Other separators are read as CSV."""

    def __init__(self, text: Lines, key: str, forms: Mapping[str, Pattern[str]]) -> None:
        super().__init__(text, (key,))
        self._free = sorted(self.columns[name] for name in _FREE_TEXT if name in self.columns)
        self._forms = [(self.columns[it], form) for it, form in forms.items() if it in self.columns]
        self.doubtful: list[int] = []
        """The lines that could be read in several ways."""

    def __iter__(self) -> Iterator[Row]:
        return self._rows() if self.separator == "|" else super().__iter__()

    def _rows(self) -> Iterator[Row]:
        width, header = len(self._header), self._lines[self._start - 1].strip()
        lines = enumerate(islice(self._lines, self._start, None), self._start + 1)
        remarks = ("```",) if 0 in self._free else ("```", "#")
        for line, text in lines:
            if text.strip() in ("", header) or text.startswith(remarks):
                continue
            cells = text.split("|")
            if len(cells) < width and any(at < len(cells) for at in self._free):
                for _, more in islice(lines, _MOST_LINE_BREAKS):  # a name with line breaks
                    if len(cells := (text := f"{text} {more}").split("|")) >= width:
                        break
            if len(cells) != width:
                cells = self._mended(line, cells)
            yield Row(self, line, [cell.strip() for cell in cells])

    def _mended(self, line: int, cells: list[str]) -> list[str]:
        """Each stretch after a column of free text is shifted at least as far as the one before."""
        width = len(self._header)
        extra, stretches = len(cells) - width, list(pairwise([*self._free, width]))
        if not stretches or not 0 < extra <= _MOST_BARS:
            raise self._misfit(line, cells)

        def fitting(stretch: tuple[int, int], shifts: range) -> int:
            forms = [(at, form) for at, form in self._forms if stretch[0] < at < stretch[1]]
            for shift in shifts:
                if all(form.fullmatch(cells[at + shift].strip()) for at, form in forms):
                    return shift
            raise self._misfit(line, cells)

        least, most = [0], [fitting(stretches[-1], range(extra, extra + 1))]
        for each, mirror in zip(stretches[:-1], reversed(stretches[:-1]), strict=True):
            least.append(fitting(each, range(least[-1], extra + 1)))
            most.insert(0, fitting(mirror, range(most[0], -1, -1)))
        least = [*least[1:], extra]
        one, other = self._joined(cells, least), self._joined(cells, most)
        if any(one[at] != other[at] for at, _ in self._forms):
            self.doubtful.append(line)
        before_name = sum(at < self.columns.get("jobname", 0) for at in self._free)
        return self._joined(cells, least[:before_name] + most[before_name:])

    def _joined(self, cells: list[str], shifts: list[int]) -> list[str]:
        cells = cells.copy()
        for at, (before, after) in zip(self._free, pairwise([0, *shifts]), strict=True):
            end = at + 1 + after - before
            cells[at:end] = ["|".join(cells[at:end])]
        return cells

    def _misfit(self, line: int, cells: list[str]) -> InputError:
        cause = f"{len(cells)} cells under a header of {len(self._header)}"
        return InputError(self.file, line, cause)
