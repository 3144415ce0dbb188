"""Bytes as people have them, turned into Kubernetes documents that know where they came from.

    sources ─► compression ─► text ─► layout ─┬─ json_values ──────────────┬─► reader ─► Document
    (files)      (bytes)     (UTF-8)  (spans) └─ fast_yaml or exact_yaml ──┘  (flattens lists)

Whatever its format, an object is handed on as JSON, so one typed decoder serves them all. Lines
are worked out only when a message needs one.
"""

from berth.formats.documents.document import Document
from berth.formats.documents.reader import read
from berth.formats.documents.sources import Source

__all__ = ["Document", "Source", "read"]
