"""Reservations for the jobs that are blocked, so that others start only if they do not delay them.

reservations   who gets one, and for how long
lookahead      a trial of the future, which start estimates also use
width          the fewest nodes that a gang would have reserved
"""

RESERVE_AFTER = 900.0
"""Seconds after which a blocked job gets a reservation even if its start is unknown."""
