"""Time: reservations for the jobs that are blocked, backfill around them, and start estimates.

reservations ── lookahead ── timeline    who gets one; a trial of the future; when pods end
estimates                                the same trial, for `explain` and the queue
"""

RESERVE_AFTER = 900.0
"""Seconds after which a blocked job gets a reservation even if its start is unknown."""
