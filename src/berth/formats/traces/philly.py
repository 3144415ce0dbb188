"""Microsoft's Philly trace, as a table. It has no start times, so a job starts when submitted."""

from functools import cache

from berth.formats.traces.log import Log, Record, Request
from berth.formats.traces.sheet import Sheet
from berth.formats.traces.trace import Lines

COLUMNS = "timestamp", "duration", "num_gpus", "cluster"


def read_philly(text: Lines) -> Log:
    request, records = cache(_request), []
    for number, row in enumerate(Sheet(text, COLUMNS), 1):
        if (submitted := row.moment("timestamp")) is None:
            raise row.error("timestamp is empty")
        queue, user, asked = row.name("cluster"), row.name("user"), request(row.number("num_gpus"))
        seconds = row.fraction("duration")
        records.append(Record(f"job-{number}", queue, user, asked, submitted, submitted, seconds))
    return Log(text.file, records, [])


def _request(gpus: int) -> Request:
    return Request((("", gpus),) if gpus else ())
