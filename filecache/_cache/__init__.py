"""One decorated loader: its keys, its table, and the way of a call through them.

`fetch` serves a hit. On a miss, `sharing` waits for another caller's load or runs a `load`.
"""
