"""The table that Slurm's `--parsable2` prints. It quotes nothing, though a name may hold a `|`."""

from collections.abc import Iterator, Mapping
from itertools import combinations_with_replacement, islice
from re import Pattern

from berth.formats.traces.sheet import Row, Sheet
from berth.formats.traces.trace import Lines

_FREE_TEXT = (
    *("jobname", "constraints", "comment", "submitline", "workdir", "admincomment"),
    *("systemcomment", "extra", "wckey", "container", "licenses", "stdin", "stdout", "stderr"),
)
"""The columns that users write, the likeliest to hold a `|` first."""
_MOST_READINGS = 200
_MOST_LINE_BREAKS = 100


class Parsable(Sheet):
    """`forms` says what the cells of some columns look like. Other separators are read as CSV."""

    def __init__(self, text: Lines, key: str, forms: Mapping[str, Pattern[str]]) -> None:
        super().__init__(text, (key,))
        self._free = [self.columns[name] for name in _FREE_TEXT if name in self.columns]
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
        extra = len(cells) - len(self._header)
        ways = combinations_with_replacement(self._free, extra) if 0 < extra < 1000 else ()
        readings = [
            reading
            for way in islice(ways, _MOST_READINGS)
            for reading in [_joined(cells, way)]
            if all(form.fullmatch(reading[at].strip()) for at, form in self._forms)
        ]
        if not readings:
            cause = f"{len(cells)} cells under a header of {len(self._header)}"
            raise Row(self, line, cells).error(cause)
        if len({tuple(reading[at] for at, _ in self._forms) for reading in readings}) > 1:
            self.doubtful.append(line)
        return readings[0]


def _joined(cells: list[str], columns: tuple[int, ...]) -> list[str]:
    """Each of the columns takes in the cell after it."""
    cells = cells.copy()
    for at in sorted(set(columns)):
        end = at + 1 + columns.count(at)
        cells[at:end] = ["|".join(cells[at:end])]
    return cells
