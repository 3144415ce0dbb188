"""Room that is kept for pods which do not have it yet.

reservation    one record, of three kinds
reservations   all of them, and whom they keep out
kept           what they withhold on each node, as arrays
vacancies      how much more backfill may reserve
timeline       when the pods that are in their way will end
"""
