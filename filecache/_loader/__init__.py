"""What the user touches: the decorator, the wrapper and `Watcher`. Only it names a plug-in."""
