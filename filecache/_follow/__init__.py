"""Following a loader's own reads, so that nothing needs declaring.

Hooks for the whole process tell the `Follower` of the running load what the loader touches. Each
of `events`, `probes`, `readers` and `workers` has one kind of hook, and `install` puts them in.
"""
