"""Finding hand-written caches by reading source, which is never imported or run.

`files` chooses what to read, by `settings` and `gitignore`, and `index` finds definitions in it.
`flow` follows each file time as a set of `traces`, and notes the `facts` that `stat_caches` judges.
`memos` is the other rule, and asks `file_reads`. `markers` are the comments that silence a finding.
"""
