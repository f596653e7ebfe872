"""One decorated loader: its keys, its table, and the way of a call through them.

A `Call` that finds no valid `Entry` in its key's `Slot` becomes a `Miss`. That waits for another's
`Flight`, or runs a `Load`, whose `Recording` becomes the `Basis` of the `Outcome`.
"""
