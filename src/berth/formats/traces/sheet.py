"""A CSV table as people and spreadsheets save it: any separator, a title, grouped digits."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice

from berth.formats.errors import InputError
from berth.formats.traces.trace import LARGEST_NUMBER, Lines

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 100
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_REMARKS = ("#", "```")
_SUMMARIES = ("total", "totals", "sum", "grand total")
_FULL_WIDTH = {0xFF10 + digit: str(digit) for digit in range(10)}
_DECIMAL = re.compile(r"\+?[0-9]{1,20}([.,][0-9]{0,20})?([eE][-+]?[0-9]{1,2})?")
_GROUPED = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<mark>[.,'\u2019\s])(?:[0-9]{2,3}(?P=mark)){0,5}[0-9]{3})"
    r"(?:(?!(?P=mark))[.,]0+)?"
)
_PLAIN = re.compile(r"[0-9]{1,12}(\.[0-9]{0,20})?")
_NO_TIME = ("", "unknown")
_UNIX_TIME = re.compile(r"[0-9]{9,11}(\.[0-9]{0,9})?")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?:[ T]+([0-9]{1,2})(:.*))?")
_YEARS = range(1970, 9000)
_EITHER = re.compile(r"[1-9][0-9]{0,2}([.,])000")


class Row:
    """One line of a table. Its errors name the line and the column."""

    def __init__(self, sheet: "Sheet", line: int, cells: list[str]) -> None:
        self._sheet, self._line, self._cells = sheet, line, cells

    def text(self, column: str) -> str:
        """Empty if the table has no such column."""
        text = self.name(column)
        return "" if text.casefold() in _BLANKS else text

    def title(self, column: str) -> str:
        """As the header spells it."""
        return self._sheet.titles[self._sheet.columns[column]]

    def name(self, column: str) -> str:
        """As it stands, since a user may be called `nan`."""
        at = self._sheet.columns.get(column, len(self._cells))
        return self._cells[at] if at < len(self._cells) else ""

    def number(self, column: str) -> int:
        if (number := self.optional(column)) is None:
            cell = self.name(column)
            raise self.error(
                f'{column} is "{cell}", not a number' if cell else f"{column} is empty"
            )
        return number

    def optional(self, column: str) -> int | None:
        if not (text := self.text(column)):
            return None
        try:
            plain = text.isascii() and text.isdigit() and len(text) < 20
            number = int(text) if plain else self._sheet.whole_number(text)
        except ValueError as error:
            raise self.error(f'{column} is "{text:.40}", {error}') from None
        if number > LARGEST_NUMBER:
            raise self.error(f"{column} is above the limit of {LARGEST_NUMBER:,}")
        return number

    def fraction(self, column: str) -> float:
        """Where commas part the cells, a point is a decimal point."""
        text = self.text(column)
        if _PLAIN.fullmatch(text) and self._sheet.separator == ",":
            return float(text)
        if _PLAIN.fullmatch(plain := text.replace(",", ".")) and not _GROUPED.fullmatch(text):
            return float(plain)
        return self.number(column)

    def moment(self, column: str) -> float | None:
        """Unix time. Without a zone it is read as UTC, so that it is the same everywhere."""
        if (text := self.text(column)).casefold() in _NO_TIME:
            return None
        if _UNIX_TIME.fullmatch(text):
            return float(text)
        if (moment := _date(text) or _date(_padded(text))) and moment.year in _YEARS:
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        cause = "not a time such as 2025-01-31T09:30:00"
        raise self.error(f'{self.title(column)} is "{text:.40}", {cause}')

    def error(self, cause: str) -> InputError:
        return InputError(self._sheet.file, self._line, cause)


class Sheet:
    """The rows of one CSV file, by the names in its header."""

    def __init__(self, text: Lines, required: Collection[str]) -> None:
        self.file, self._lines = text
        self._start, self.separator, self.titles = self._find_header(required)
        self._header = list(map(_column_name, self.titles))
        self.columns = {name: at for at, name in enumerate(self._header) if name}
        if twice := [name for name in self.columns if self._header.count(name) > 1]:
            raise InputError(self.file, self._start, f"the column {twice[0]:.40} appears twice")
        self._key = self.columns[next(iter(required))]

    def __iter__(self) -> Iterator[Row]:
        """Empty rows, comments, repeated headers and a row of totals are passed over."""
        for line, cells in self._records():
            key = cells[self._key] if self._key < len(cells) else ""
            if not any(cells) or cells[0].startswith(_REMARKS) or _is_summary(key):
                continue
            if _column_name(key) == self._header[self._key]:
                continue
            row = Row(self, line, cells)
            if any(cells[len(self._header) :]):
                raise row.error(f"{len(cells)} cells under a header of {len(self._header)}")
            yield row

    def whole_number(self, text: str) -> int:
        text = text.translate(_FULL_WIDTH).removeprefix("'").removeprefix('="').removesuffix('"')
        either = _EITHER.fullmatch(text)
        if either and (either[1] in self._marks[0]) == (either[1] in self._marks[1]):
            raise ValueError(f"which may be {text[:-4]} or {text[:-4]}000; write it plainly")
        if (grouped := _GROUPED.fullmatch(text)) and (not either or either[1] in self._marks[0]):
            return int(grouped["whole"].replace(grouped["mark"], ""))
        if _DECIMAL.fullmatch(text):
            number = Decimal(text.replace(",", "."))
            if int(number.as_tuple().exponent) > 0:
                raise ValueError("which has lost digits; save the column as plain numbers")
            if number == number.to_integral_value():
                return int(number)
        raise ValueError("not a whole number of 0 or more")

    @cached_property
    def _marks(self) -> tuple[set[str], set[str]]:
        """The marks that surely group digits somewhere in the table, and the decimal marks."""
        grouping, decimal = {","} & {self.separator}, set()
        for cell in {cell for _, cells in self._records() for cell in cells}:
            if _EITHER.fullmatch(cell):
                continue
            if grouped := _GROUPED.fullmatch(cell):
                grouping.add(grouped["mark"])
            elif (plain := _DECIMAL.fullmatch(cell)) and plain[1]:
                decimal.add(plain[1][0])
        return grouping, decimal

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = (f"{line}\n" for line in islice(self._lines, self._start, None))
        # Only a quote that is left open takes in this last, empty line.
        reader = csv.reader(chain(lines, ["\n"]), delimiter=self.separator, skipinitialspace=True)
        line = self._start
        try:
            for cells in reader:
                first, line = line + 1, self._start + reader.line_num
                if cells and line > len(self._lines):
                    raise InputError(self.file, first, "a quote is left open")
                yield line, [cell.strip() for cell in cells]
        except csv.Error as error:
            cause = f"this is not CSV ({error}); is a quote left open?"
            raise InputError(self.file, self._start + reader.line_num, cause) from None

    def _find_header(self, required: Collection[str]) -> tuple[int, str, list[str]]:
        missing, nearest = list(required), None
        for line, separator, cells in _candidates(self._lines):
            header = set(map(_column_name, cells))
            lacking = [name for name in required if name not in header]
            if not lacking:
                return line, separator, [cell.strip() for cell in cells]
            if len(lacking) < len(missing):
                missing, nearest = lacking, line
        cause = "the header lacks" if nearest else "there is no header with"
        cause += f" the columns {', '.join(missing)}"
        if not nearest and len(self._lines) > _MOST_TITLE_LINES:
            cause += f" in the first {_MOST_TITLE_LINES} lines"
        raise InputError(self.file, nearest, cause)


def headers(lines: list[str]) -> list[set[str]]:
    """The column names of each line that could be the header."""
    return [set(map(_column_name, cells)) for _, _, cells in _candidates(lines)]


def _candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    for line, text in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                yield line, separator, next(csv.reader([text[:10_000]], delimiter=separator), [])


def _date(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _padded(text: str) -> str:
    """A spreadsheet writes `2025/1/31 9:30`. With the year last, the month would be a guess."""
    if not (found := _YEAR_FIRST.fullmatch(text)):
        return ""
    return "{}-{:0>2}-{:0>2}T{:0>2}{}".format(*found.groups(""))


def _is_summary(key: str) -> bool:
    return key.casefold().rstrip(": ") in _SUMMARIES


def _column_name(cell: str) -> str:
    return "_".join(cell.strip().strip('"').casefold().replace("-", " ").split())
