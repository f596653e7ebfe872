"""``kernel_events=True``: an observer and a guard that ask inotify. Start with `lookout`."""
