"""Finding hand-written caches by reading source, which is never imported or run.

`files` chooses what to read and `index` finds definitions in it. `flow` follows each file time as
a set of `traces`, and notes the `facts` that `stat_caches` judges. `memoized` is the other rule.
"""
