"""The environment, and the values that pick a loader's files."""

import argparse
import asyncio
import contextvars
import dataclasses
import functools
import gc
import os
import sys
import types
import weakref
from pathlib import Path

import pytest
from support import PATIENCE, Gate, connect, in_thread, loads, wait_until, waiting, write

from filecache import cached_by_file, clear_all, explain

TENANT = contextvars.ContextVar("tenant", default="ann")

PRELUDE = """
import argparse, collections, contextvars, dataclasses, functools, os, sys, threading, types
from pathlib import Path
def read(name): return Path(name).read_text()
class Box:
    def __init__(self, path="ann"): self.path = path
box = Box()
"""
# Some code, what the loader returns, and a statement that puts ``name`` in the place of "ann".
PICKERS = {
    "global": ("P = 'ann'", "read(P)", "P = name"),
    "through a helper": ("P = 'ann'\ndef find(): return P", "read(find())", "P = name"),
    "in a comprehension": ("P = 'ann'", "[read(P) for _ in 'a'][0]", "P = name"),
    "closure": (
        "def make(p):\n def put(new):\n  nonlocal p; p = new\n"
        " return lambda: p, put\nget, put = make('ann')",
        "read(get())",
        "put(name)",
    ),
    "function": ("f = lambda: 'ann'", "read(f())", "f = (lambda n: lambda: n)(name)"),
    "context": ("V = contextvars.ContextVar('v', default='ann')", "read(V.get())", "V.set(name)"),
    "object in a context": (
        "V = contextvars.ContextVar('v'); V.set(box)",
        "read(V.get().path)",
        "box.path = name",
    ),
    "thread's own": ("L = threading.local(); L.p = 'ann'", "read(L.p)", "L.p = name"),
    "attribute": ("", "read(box.path)", "box.path = name"),
    "alias": ("def of(it): return it.path", "read(of(box))", "box.path = name"),
    "optional": ("", "read(getattr(box, 'p', 'ann'))", "box.p = name"),
    "computed": ("K = 'pa'", "read(getattr(box, K + 'th'))", "box.path = name"),
    "class": ("class C: path = 'ann'", "read(C.path)", "C.path = name"),
    "shadowed": ("class C: path = 'ann'\nc = C()", "read(c.path)", "c.path = name"),
    "slots": ("class C: __slots__ = ['p']\nc = C(); c.p = 'ann'", "read(c.p)", "c.p = name"),
    "property": (
        "class C(Box):\n p = property(lambda s: s.path)\nc = C()",
        "read(c.p)",
        "c.path = name",
    ),
    "super": (
        "class B(Box):\n def f(s): return s.path\n"
        "class C(B):\n def f(s): return super().f()\nc = C()",
        "read(c.f())",
        "c.path = name",
    ),
    "fspath": (
        "class C(Box):\n def __fspath__(s): return s.path\nc = C()",
        "read(c)",
        "c.path = name",
    ),
    "proxy": (
        "class C:\n def __getattr__(s, n): return vars(box)[n]\nc = C()",
        "read(c.path)",
        "box.path = name",
    ),
    "default": ("def f(b=box): return b.path", "read(f())", "box.path = name"),
    "partial": ("f = functools.partial(lambda b: b.path, box)", "read(f())", "box.path = name"),
    "key": ("D = {'a': {'p': 'ann'}}", "read(D['a']['p'])", "D['a']['p'] = name"),
    "get": ("D = {}", "read(D.get('p', 'ann'))", "D['p'] = name"),
    "any key": ("D = {'p': ['ann']}; K = 'p'", "read(D[K][0])", "D['p'][0] = name"),
    "object in a list": ("S = [box]", "read(S[-1].path)", "box.path = name"),
    "namespace": ("N = argparse.Namespace(p='ann')", "read(N.p)", "N.p = name"),
    "module": ("m = types.ModuleType('m'); m.p = 'ann'", "read(m.p)", "m.p = name"),
    "set on first use": (
        "P = None\ndef f():\n global P\n if P is None: P = 'ann'\n return P",
        "read(f())",
        "P = name",
    ),
    "set by a helper": (
        "def init(): box.p = 'ann'\nbox.p = None",
        "read(box.p or init() or box.p)",
        "box.p = name",
    ),
    "a context's default": (
        "V = contextvars.ContextVar('v', default=box)",
        "read(V.get().path)",
        "box.path = name",
    ),
    "memo": ("get = functools.cache(lambda: Box())", "read(get().path)", "get().path = name"),
    "bound builtin": ("D = {0: 'ann'}; get = D.get", "read(get(0))", "D[0] = name"),
    "ini": (
        "import configparser; C = configparser.ConfigParser(); C['s'] = {'p': 'ann'}",
        "read(C['s']['p'])",
        "C['s']['p'] = name",
    ),
    "chain": ("C = collections.ChainMap({'p': 'ann'})", "read(C['p'])", "C['p'] = name"),
    "view": ("D = {'p': 'ann'}; V = types.MappingProxyType(D)", "read(V['p'])", "D['p'] = name"),
    "vars": ("N = argparse.Namespace(p='ann')", "read(vars(N)['p'])", "N.p = name"),
    "function's attribute": ("read.p = 'ann'", "read(read.p)", "read.p = name"),
    "beside a large table": (
        "T = [*range(11000)]; U = [T, ['ann']]",
        "read(U[1][0])",
        "U[1][0] = name",
    ),
    "argv": ("sys.argv = ['', 'ann']", "read(sys.argv[1])", "sys.argv[1] = name"),
    "environ": ("", "read(os.environ.get('PICK', 'ann'))", "os.environ['PICK'] = name"),
    "expandvars": (
        "os.environ['PICK'] = 'ann'",
        "read(os.path.expandvars('$PICK'))",
        "os.environ['PICK'] = name",
    ),
    "whole environment": (
        "",
        "read(dict(os.environ).get('PICK', 'ann'))",
        "os.environ['PICK'] = name",
    ),
    "its own default": (
        "",
        "read(os.environ.setdefault('PICK', 'ann'))",
        "os.environ['PICK'] = name",
    ),
}
# Some code, what the loader does, and what the program does between calls.
BYSTANDERS = {
    "counter": ("n = 0", "global n; n += 1", "n = 0"),
    "counter that it reads": ("n = 0", "global n; n = n + 1; str(n)", ""),
    "list of calls": ("calls = []", "calls.append(key)", "calls.clear()"),
    "list that it measures": ("calls = []", "calls.append(key); len(calls)", ""),
    "through a helper": ("calls = []\ndef add(to): to.append(1)", "add(calls)", ""),
    "counts by key": ("C = collections.Counter()", "C[key] += 1", "C['other'] += 1"),
    "one key of several": ("D = {'a': 1, 'n': 0}", "D['n'] += D['a']", "D['other'] = object()"),
    "attribute that counts": ("box.n = 0", "box.n += len(box.path)", "box.n += 1"),
    "unnamed attribute": ("", "box.path", "box.requests = object()"),
    "scratch attribute": ("", "box.data = [key]; len(box.data)", ""),
    "memo": ("M = {}", "M[key] = M.get(key, 0) + 1", ""),
    "default dict": ("D = collections.defaultdict(list)", "D[key]", ""),
    "fluent proxy": ("class A:\n def __getattr__(s, n): return A()\na = A()", "a.up.up", ""),
    "proxy that raises": (
        "class A:\n def __getattr__(s, n): return {'a': 1}[n]\na = A()",
        "a.a, hasattr(box, 'z')",
        "",
    ),
    "equal text": ("P = 'ann' * 9", "P", "P = ''.join(P)[:-1] + 'n'"),
    "equal path": ("P = Path('ann')", "P", "P = Path('ann')"),
    "other variable": ("", "os.getenv('HOME')", "os.environ['PICK'] = str(object())"),
    "variable that it sets": ("", "os.environ['PICK'] = str(key)", ""),
}


@pytest.fixture(autouse=True)
def _tenants(clock, _in_an_empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setenv("PICK", ""), monkeypatch.delenv("PICK")
    for name in ("ann", "bob", "cy"):
        write(name, name)
    clock.advance(3)


def run(above, loader):
    names = {"__name__": "app"}
    exec(f"{PRELUDE}{above}\n{loader}", names)
    return names


@pytest.mark.parametrize("is_inner", [False, True])
@pytest.mark.parametrize("case", PICKERS)
def test_two_that_take_turns_get_their_own_and_both_hit(case, is_inner):
    above, result, switch = PICKERS[case]
    names = run(above, f"def load(): return {result}")
    inner = cached_by_file()(names["load"])
    load = cached_by_file()(lambda: inner()) if is_inner else inner
    assert [load(), load(), loads(inner)] == ["ann", "ann", 1]
    for name in ("bob", "ann", "bob"):
        names["name"] = name
        exec(switch, names)
        assert [load(), load()] == [name, name]
    is_new_each_time = case in ("function", "optional", "get", "environ", "whole environment")
    assert loads(inner) <= (4 if is_new_each_time else 2)


def test_a_librarys_proxy_is_not_asked_for_anothers_attribute():
    above = "from unittest.mock import Mock\nproxy = Mock()"
    names = run(above, "def load(): return proxy.called, hasattr(box, 'other'), read('ann')")
    cached_by_file()(names["load"])()
    assert "other" not in dir(names["proxy"])


@pytest.mark.parametrize("case", BYSTANDERS)
def test_other_state_causes_no_load(case):
    above, work, between = BYSTANDERS[case]
    names = run(above, f"def load(key):\n {work}\n return read('ann')")
    load = cached_by_file()(names["load"])
    for key in (1, 2, 1, 2, 1):
        load(key), exec(between, names)
    assert loads(load) == 2


def read(name):
    return Path(name).read_text()


@dataclasses.dataclass(eq=False)
class Profile:
    path: str
    requests: int = 0

    @cached_by_file()
    def key(self):
        return read(self.path)


def test_an_instance_and_an_argument():
    profile, by_argument = Profile("ann"), cached_by_file()(lambda given: read(given[0].path))
    for profile.path in ("ann", "bob", "ann"):
        profile.requests += 1
        assert profile.key() == by_argument([profile]) == profile.path
    assert loads(by_argument) == 2


def test_an_instance_is_let_go_even_in_a_cycle():
    profile = Profile("ann")
    profile.me = profile
    outer = cached_by_file()(lambda: Profile("bob").key())
    profile.key(), outer()
    reference, profile = weakref.ref(profile), None
    gc.collect()
    assert (reference(), outer(), loads(outer)) == (None, "bob", 1)


def as_tenant(name, call):
    def run():
        TENANT.set(name)
        return call()

    return contextvars.copy_context().run(run)


def test_many_tenants_take_turns():
    load = cached_by_file()(lambda: read(TENANT.get()))
    names = ["ann", "bob", "cy"] * 3
    assert [as_tenant(name, load) for name in names] == names
    assert loads(load) == 3
    write("ann", "new"), load.cache_refresh()
    assert [as_tenant(name, load) for name in names[:3]] == ["new", "bob", "cy"]
    clear_all()
    assert (as_tenant("bob", load), loads(load)) == ("bob", 1)


def test_tenants_share_no_load():
    gate = Gate()
    load = cached_by_file()(lambda: gate() or read(TENANT.get()))
    calls = [in_thread(as_tenant, "ann", load)]
    gate.wait()
    calls += [in_thread(as_tenant, name, load) for name in ("bob", "ann")]
    wait_until(lambda: waiting() == 2)
    gate.open()
    assert [call.result(PATIENCE) for call in calls] == ["ann", "bob", "ann"]


def test_tasks_share_no_load():
    @cached_by_file()
    async def load():
        await asyncio.sleep(0)
        return read(TENANT.get())

    async def ask(name):
        TENANT.set(name)
        return await load()

    async def main():
        return await asyncio.gather(*map(ask, ["ann", "bob", "ann"]))

    assert asyncio.run(main()) == asyncio.run(main()) == ["ann", "bob", "ann"]


def test_no_tenant_gets_anothers_last_good_value():
    load = cached_by_file(keep_last_on=OSError)(lambda: read(TENANT.get()))
    assert load() == "ann"
    with pytest.raises(FileNotFoundError):
        as_tenant("nobody", load)


@pytest.mark.parametrize("case", ["global", "attribute", "key", "any key", "environ"])
def test_a_switch_during_the_load(case):
    above, result, switch = PICKERS[case]
    names = run(above, f"def load(): return [{result}, gate()][0]")
    names.update(gate=(gate := Gate()), name="bob")
    load = cached_by_file()(names["load"])
    call = in_thread(load)
    gate.wait(), exec(switch, names), gate.open()
    assert [call.result(PATIENCE), load()] == ["ann", "bob"]


def test_flasks_request_context():
    flask = pytest.importorskip("flask")
    app, load = flask.Flask("app"), cached_by_file()(lambda: read(flask.g.tenant))
    for name in ("ann", "bob", "ann"):
        with app.app_context():
            flask.g.tenant = name
            assert load() == name
    assert loads(load) == 2


def test_a_connection_that_was_made_earlier(follows):
    with connect("a.db", "create table t (x)") as reader, connect("a.db") as writer:
        insert = functools.partial(writer.execute, "insert into t values (1)")
        follows(lambda: reader.execute("select count(*) from t").fetchone(), insert, insert)


def test_the_cause_names_the_variable_and_not_its_value(monkeypatch):
    settings = types.SimpleNamespace(path="ann")
    load = cached_by_file()(lambda: (read(settings.path), os.getenv("PICK")))
    load(), monkeypatch.setenv("PICK", "hunter2")
    assert explain(load).next_cause == "$PICK has another value"
    load()
    settings.path = "bob"
    assert explain(load).next_cause == "path has another value"
    assert "hunter2" not in str(explain(load))


def test_without_following_none_of_it_counts(monkeypatch):
    options = argparse.Namespace(path="ann")
    load = cached_by_file(follow=False)(lambda: [options.path, os.getenv("PICK")])
    load().append(1), monkeypatch.setenv("PICK", "1")
    options.path = "bob"
    assert load() == ["ann", None, 1]


def test_a_result_from_the_store_rests_on_the_state_too(program):
    source = """
        P = "ann"
        inner = cached_by_file()(lambda: read_text(P))
        @cached_by_file(store=STORE)
        def load():
            runs.append(1)
            return inner()
    """
    write("ann", "ann"), write("bob", "bob"), program.call(source)
    app = program.start(source)
    assert (app.load(), app.runs) == ("ann", [])
    app.P = "bob"
    assert app.load() == "bob"


def test_state_that_appears_after_a_failed_load():
    names = run("", "def load(): return read(box.later)")
    load = cached_by_file()(names["load"])
    with pytest.raises(AttributeError):
        load()
    for names["box"].later in ("ann", "bob"):
        assert load() == names["box"].later


def test_a_value_that_the_load_uses_up(monkeypatch):
    monkeypatch.setenv("PICK", "bob")
    load = cached_by_file()(lambda: read(os.environ.pop("PICK", "ann")))
    assert [load(), load()] == ["bob", "ann"]


@pytest.mark.parametrize("tenant", ["g.get('t')", "getattr(g, 't', None)", "(lambda it: it.t)(g)"])
def test_flasks_g_by_other_ways(tenant):
    flask = pytest.importorskip("flask")
    load = cached_by_file()(
        run("from flask import g", f"def load(): return read({tenant})")["load"]
    )
    for name in ("ann", "bob"):
        with flask.Flask("app").app_context():
            flask.g.t = name
            assert load() == name
