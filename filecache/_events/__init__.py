"""``kernel_events=True``: an observer and a checker that ask inotify. Start with `observer`."""
