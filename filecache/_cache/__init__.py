"""One decorated loader: its keys, its table, and the way of a call through them.

`fetch` serves a hit. Any other call becomes a `Miss`, which waits for another's `Flight` or runs a
`Load`. `history` says what becomes of the result.
"""
