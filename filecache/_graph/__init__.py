"""What a value rests on, how that is collected during a load, and whether it still holds.

Start with `edge`, the interface. `file`, `listing` and `answer` are its kinds.
"""
