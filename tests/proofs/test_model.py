"""Random histories of files, clocks and calls, against an uncached oracle."""

import asyncio
import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from store.programs import Program
from support import Clock, signature, swap_link, write

from filecache import (
    Glob,
    Watcher,
    cached_by_file,
    clear_all,
    depends_on_value,
    list_dir,
    open_file,
    read_text,
)

NAMES = st.sampled_from(["a", "a", "b", "tree/c", "tree/deep/d"])
CONTENTS = st.sampled_from(["1", "2", "3", "!"])  # All one size. "!" does not parse.
PAUSES = st.sampled_from([0.0005, 0.5, 1.999, 2.499, 2.5, 3, 3600])
RELEASES, PAGES, KEYS = ["v1", "v2"], ["a", "b"], st.sampled_from(["busy", "rare"])
ONCE, TWICE, UNTIL_SETTLED = [0], [0, 0], [3, 0, 0]  # The pause after each call.
RENDER = """
    import time

    @cached_by_file(Glob("current", "*"), kernel_events=EVENTS, store=STORE)
    def render(key):
        time.sleep(0)  # A test can put an edit here.
        return [Path("current", page).read_text() for page in "ab"]
"""


def parse(read, path):
    try:
        return int(read(path))
    except FileNotFoundError:
        return None


def through_open_file(path):
    return open_file(path).read()


def outcome(function):
    try:
        return function()
    except ValueError:
        return "failed"


class Cache(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()

    @initialize(
        tick=st.sampled_from([2, 1, 0.01, 0.001]),
        offset=st.sampled_from([0, -3600, 3600, -5, 0.3]),
        events=st.lists(st.booleans(), min_size=1, max_size=5),
    )
    def start(self, tick, offset, events):
        self.root = root = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.clock = self.cleanup.enter_context(Clock(root / "marker", tick, offset).installed())
        clear_all()  # Simulated time starts over, so an earlier example's signatures recur.
        self.during_load = None

        def cached(*sources, **options):  # Sites of both kinds share files and call each other.
            return cached_by_file(*sources, kernel_events=next(ways), **options)

        ways = itertools.cycle(events)
        a, link, tree = write(root / "a", "1"), root / "link", Glob(root / "tree", "**/*")
        link.symlink_to("a")

        def opens(path):
            value = parse(Path.read_text, path)
            if edit := self.during_load:
                self.during_load = None
                edit()
            return value

        def plain_tree():
            files = (Path(top, n) for top, _, names in os.walk(root / "tree") for n in names)
            return {path: opens(path) for path in sorted(files)}

        def names(listing):
            with contextlib.suppress(FileNotFoundError):
                return sorted(listing(root / "tree"))

        @cached()
        def chosen(paths):
            return leaf(paths[depends_on_value(getattr, self, "flag")])

        @cached()
        async def awaited():
            return leaf(a), depends_on_value(getattr, self, "flag")

        self.flag = 0
        inner = cached(link)(lambda: opens(link))
        leaf = cached(maxsize=1)(lambda path: parse(read_text, path))
        branch = cached(tree)(lambda: {path: leaf(path) for path in tree.paths()})
        self.inner_sites = [inner, leaf, branch]
        self.sites = [  # Each cached loader, and its oracle.
            (cached(a)(lambda: opens(a)), lambda: opens(a)),
            (cached(a, always_digest=True)(lambda: opens(a)), lambda: opens(a)),
            (cached(a, on_change=lambda *_: None)(lambda: opens(a)), lambda: opens(a)),
            (cached()(lambda: parse(read_text, link)), lambda: opens(link)),
            (cached()(lambda: inner()), lambda: opens(link)),
            (cached(tree)(lambda: {p: opens(p) for p in tree.paths()}), plain_tree),
            (branch, plain_tree),
            (
                cached()(lambda: (branch(), leaf(a), inner())),
                lambda: (plain_tree(), opens(a), opens(link)),
            ),
            (cached()(lambda: parse(through_open_file, link)), lambda: opens(link)),
            (cached()(lambda: names(list_dir)), lambda: names(os.listdir)),
            (lambda: chosen([a, link]), lambda: opens([a, link][self.flag])),
            (lambda: asyncio.run(awaited()), lambda: (opens(a), self.flag)),
        ]
        self.watcher, self.watched = (
            Watcher(link, tree, kernel_events=events[0]),
            lambda: [link, *tree.paths()],
        )
        self.last_seen = self.look()

    def teardown(self):
        self.cleanup.close()

    @rule()
    def check(self):
        for site, oracle in self.sites:
            assert outcome(site) == outcome(oracle)

    @rule(name=NAMES, content=CONTENTS, pause=st.just(0) | PAUSES)
    def rewrite(self, name, content, pause):
        """Between two checks, since that is where a cache goes wrong."""
        self.check()
        write(self.root / name, content)
        self.clock.advance(pause)
        self.check()
        self.ask_the_watcher()

    @rule(name=NAMES, content=CONTENTS)
    def replace(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        write(self.root / "next", content).replace(self.root / name)

    @rule(name=NAMES, content=CONTENTS)
    def rewrite_and_restore_mtime(self, name, content):
        with contextlib.suppress(FileNotFoundError):
            mtime = signature(self.root / name).mtime_ns
            os.utime(write(self.root / name, content), ns=(mtime, mtime))

    @rule(name=NAMES)
    def delete(self, name):
        (self.root / name).unlink(missing_ok=True)

    @rule(name=NAMES)
    def swap_symlink(self, name):
        swap_link(self.root / "link", name)

    @rule(names=st.permutations(["tree/deep", "tree/moved", "outside"]))
    def move_folder(self, names):
        with contextlib.suppress(OSError):
            (self.root / names[0]).rename(self.root / names[1])

    @rule(name=NAMES, content=CONTENTS)
    def write_through_a_new_hard_link(self, name, content):
        with contextlib.suppress(FileNotFoundError):
            os.link(self.root / name, self.root / "twin")
            self.check()
            write(self.root / "twin", content).unlink()

    @rule(site=st.integers(0, 7), name=NAMES, content=CONTENTS, pause=st.just(0) | PAUSES)
    def edit_during_load(self, site, name, content, pause):
        cached, _ = self.sites[site]
        cached.cache_clear()
        self.during_load = lambda: (write(self.root / name, content), self.clock.advance(pause))
        outcome(cached)
        self.during_load = None
        self.check()

    @rule(site=st.integers(0, 11))
    def call_one(self, site):
        """So that sites learn of an edit at different times, and from each other's records."""
        cached, oracle = self.sites[site]
        assert outcome(cached) == outcome(oracle)

    @rule(site=st.integers(0, 2))
    def clear_an_inner_site(self, site):
        self.inner_sites[site].cache_clear()

    @rule()
    def flip_the_flag(self):
        self.flag = 1 - self.flag

    def look(self):
        return {
            path: (signature(path), path.read_text()) for path in self.watched() if path.exists()
        }

    @rule()
    def ask_the_watcher(self):
        then, self.last_seen = self.last_seen, self.look()
        assert self.watcher.changed() == sorted(
            {path for path, _ in then.items() ^ self.last_seen.items()}
        )

    @rule()
    def clear(self):
        clear_all()

    @rule(pause=PAUSES)
    def let_time_pass(self, pause):
        self.clock.advance(pause)


class Deploys(RuleBasedStateMachine):
    """Two keys open a tree's files themselves, through edits, rollbacks and restarts."""

    def __init__(self):
        super().__init__()
        self.cleanup = contextlib.ExitStack()

    @initialize(events=st.booleans(), is_stored=st.booleans())
    def start(self, events, is_stored):
        self.root = root = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.clock = self.cleanup.enter_context(Clock(root / "marker").installed())
        self.cleanup.enter_context(contextlib.chdir(root))
        clear_all()  # Simulated time starts over, so an earlier example's signatures recur.
        self.program = Program(root / "store" if is_stored else None)
        self.cleanup.callback(self.program.stop)
        self.events, self.serials = events, itertools.count(100)
        for release, page in itertools.product(RELEASES, PAGES):
            write(root / release / page, str(next(self.serials)))
        swap_link(root / "current", RELEASES[0])
        self.clock.advance(3)
        self.restart()

    def teardown(self):
        self.cleanup.close()

    @rule()
    def restart(self):
        self.program.stop()
        clear_all()  # With that goes all that the process knew of the files.
        self.app = self.program.start(RENDER, EVENTS=self.events)
        self.call("rare", TWICE)

    @rule(key=KEYS, pauses=st.sampled_from([ONCE, TWICE, UNTIL_SETTLED]))
    def call(self, key, pauses):
        for pause in pauses:
            assert self.app.render(key) == self.app.render.__wrapped__(key)
            self.clock.advance(pause)

    @rule(pauses=st.sampled_from([ONCE, [], TWICE]))
    def deploy_or_roll_back(self, pauses):
        """One key is in steady use, so the other learns of the change late, or not at all."""
        self.call("busy", UNTIL_SETTLED)
        link = self.root / "current"
        swap_link(link, RELEASES[os.readlink(link) == RELEASES[0]])
        self.call("busy", UNTIL_SETTLED)
        self.call("rare", pauses)

    @rule(page=st.sampled_from(PAGES))
    def edit(self, page):
        write(self.root / "current" / page, str(next(self.serials)))
        self.clock.advance(3)

    @rule(key=KEYS, pages=st.permutations(PAGES), restarts=st.booleans())
    def edit_during_a_reload_and_undo_it(self, key, pages, restarts):
        self.edit(pages[0])
        before = (path := self.root / "current" / pages[1]).read_text()
        with mock.patch.object(time, "sleep", side_effect=lambda _: write(path, "new")):
            self.app.render(key)
        self.clock.advance(3)
        write(path, before)
        if restarts:
            self.restart()
        self.call(key, TWICE)


@pytest.mark.parametrize("machine", [Cache, Deploys])
def test_a_few_histories(machine):
    run_state_machine_as_test(machine, settings=settings(stateful_step_count=25, max_examples=20))


@pytest.mark.long
@pytest.mark.parametrize("machine", [Cache, pytest.param(Deploys, marks=pytest.mark.full)])
def test_many_histories(machine):
    run_state_machine_as_test(machine, settings=settings(stateful_step_count=25))
