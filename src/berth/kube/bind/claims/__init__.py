"""Device claims on a live cluster.

The API server accepts one device in two claims, so only the order of Berth's writes prevents that.
`store` changes one claim until the outcome is known, `allocations` writes and undoes a placement's,
and `extended` makes the claim for extended resources.
"""
