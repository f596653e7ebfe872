"""Caches that a file watcher's thread clears."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator

import watchfiles
from watchdog.events import FileModifiedEvent, FileSystemEventHandler
from watchdog.observers import Observer

from .timing import Call


@contextlib.contextmanager
def by_watchdog(path: str, load: Call) -> Iterator[Call]:
    cached, handler, observer = functools.cache(load), FileSystemEventHandler(), Observer()
    handler.on_modified = lambda event: cached.cache_clear()
    observer.schedule(handler, os.path.dirname(path), event_filter=[FileModifiedEvent])
    observer.start()
    try:
        yield cached
    finally:
        observer.stop()
        observer.join()


@contextlib.contextmanager
def by_watchfiles(path: str, load: Call) -> Iterator[Call]:
    cached, stop = functools.cache(load), threading.Event()

    def watch() -> None:
        # Its shortest delays. By default it gathers changes for 50 to 1,600 ms.
        for _ in watchfiles.watch(path, debounce=1, step=1, stop_event=stop):
            cached.cache_clear()

    (thread := threading.Thread(target=watch)).start()
    time.sleep(0.2)  # It does not say when it is ready.
    try:
        yield cached
    finally:
        stop.set()
        thread.join()
