"""Two processes write halves of one file at the same instant: ``python two_writers.py DIR``.

One of them reads its own half back through kernel events. Prints how many reads were stale.
"""

import json
import mmap
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from filecache import cached_by_file, read_bytes

SECONDS, MIN_READS = 10, 6000
path = Path(sys.argv[1], "halves")
path.write_bytes(bytes(16))
writer = os.open(path, os.O_WRONLY)
round_number = mmap.mmap(-1, 1)  # Shared: the other process writes whenever it changes.
is_over = mmap.mmap(-1, 1)
cores = sorted(os.sched_getaffinity(0))
deadline = time.monotonic() + SECONDS


def write_on_cue():
    # A fast timer keeps interrupting it, at times between queueing an event and the wake-up.
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 2e-5, 2e-5)
    answered = 0
    while not is_over[0] and os.getppid() == reader:
        for _ in range(2000):
            if (cue := round_number[0]) != answered:
                answered = cue
                os.pwrite(writer, b"the rest", 0)


@cached_by_file(kernel_events=True)
def our_half():
    return read_bytes(path)[8:]


def write_and_read():
    counts, delays = Counter(reads=0, stale=0), random.Random(0)
    while time.monotonic() < deadline or counts["reads"] < MIN_READS:
        counts["reads"] += 1
        half, delay = b"%08d" % counts["reads"], range(delays.randrange(150))
        our_half()
        round_number[0] = counts["reads"] % 256
        for _ in delay:
            pass
        os.pwrite(writer, half, 8)
        counts["stale"] += our_half() != half
    return counts


reader, child = os.getpid(), os.fork()
os.sched_setaffinity(0, [cores[bool(child)]])
if not child:
    write_on_cue()
    os._exit(0)
print(json.dumps(write_and_read()))
is_over[0] = 1
os.waitpid(child, 0)
