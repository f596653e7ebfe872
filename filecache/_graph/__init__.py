"""What a value depends on, how that is collected during a load, and whether it still holds.

Start with `dependency`, the interface. `file`, `listing` and `answer` are its kinds.
"""
