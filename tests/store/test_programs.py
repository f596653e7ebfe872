"""Random programs, edited at random: with a store, each prints what it prints without one."""

import random
import re

import pytest

# Each defines ``{name}()``, from a number and from the piece before it.
PIECES = [
    "def {name}(): return {n} + {inner}",
    "{name} = lambda: {n} + {inner}",
    "def {name}(n={n}): return n + {inner}",
    "N_{name} = {n}\ndef {name}(): return N_{name} + {inner}",
    "__{name}__ = {n}\ndef {name}(): return __{name}__ + {inner}",
    "T_{name} = dict()\nT_{name}['n'] = {n}\ndef {name}(): return T_{name}['n'] + {inner}",
    "class C_{name}:\n    n = {n}\n    def __call__(self): return self.n + {inner}\n"
    "{name} = C_{name}()",
    "class C_{name}:\n    def __init__(self): self.v = {inner}\n    v = property(lambda s: s.w)\n"
    "    @v.setter\n    def v(self, v): self.w = v + {n}\ndef {name}(): return C_{name}().v",
    "@dataclasses.dataclass\nclass C_{name}:\n    n: int = {n}\n"
    "def {name}(): return C_{name}().n + {inner}",
    "def make_{name}(n): return lambda: n + {inner}\n{name} = make_{name}({n})",
    "{name} = functools.partial(lambda n: n + {inner}, {n})",
    "def by_{name}(f): return functools.wraps(f)(lambda: f() + {n})\n"
    "@by_{name}\ndef {name}(): return {inner}",
    "S_{name} = struct.Struct('{n}s')\ndef {name}(): return S_{name}.size + {inner}",
    "math.of_{name} = {n}\ndef {name}(): return math.of_{name} + {inner}",
    "def f_{name}(): return {n}\ndef {name}(): return globals()['f_{name}']() + {inner}",
    "E_{name} = int(os.environ['V'])\ndef {name}(): return {n} * E_{name} + {inner}",
    "def {name}(): return {n} * int(os.getenv('V')) + {inner}",
    "def {name}(): return {n} * int(sys.argv[1]) + {inner}",
    "def up_{name}(n): setattr(math, 'at_{name}', n)\nup_{name}({n})\n"
    "def {name}(): return math.at_{name} + {inner}",
    "math.from_{name} = {n} * int(open('setting').read())\n"
    "def {name}(): return math.from_{name} + {inner}",
    "math.by_{name} = {n} * int(read_text('set' + 'ting'.lower()))\n"
    "def {name}(): return math.by_{name} + {inner}",
    "math.env_{name} = {n} * int(os.getenv('V'))\ndef {name}(): return math.env_{name} + {inner}",
    "@cached_by_file(store=STORE)\ndef {name}(): return {n} * int(read_text('data')) + {inner}",
    "@cached_by_file()\ndef {name}(): return {n} * int(read_text('data')) + {inner}",
]
# How a module gets at ``{name}`` in the one before: what it writes first, and the call.
LINKS = [
    ("import {module}", "{module}.{name}()"),
    ("from {module} import {name}", "{name}()"),
    ("from {module} import {name} as other", "other()"),
    ("import {module}", "getattr({module}, '{name}')()"),
    ("import {module}\ndef via(module): return module.{name}()", "via({module})"),
    ("def via():\n    import {module}\n    return {module}.{name}()", "via()"),
    ("def via():\n    from {module} import {name}\n    return {name}()", "via()"),
    ("", "__import__('{module}'.upper().lower()).{name}()"),
    ("import importlib", "importlib.import_module('{module}').{name}()"),
]
HEAD = """\
import dataclasses, functools, math, os, struct, sys
from filecache import *
STORE = os.environ.get("STORE") or None
cached_by_file("data", store=STORE)(lambda: None)
"""
TAIL = """\
@cached_by_file(store=STORE)
def load():
    print("RAN", file=sys.stderr)
    return int(read_text("data")) * math.factor + {inner}
def main():
    math.factor = {n}
    print(load())
main()
"""


def generate(choose):
    modules, inner, name = {}, "0", None
    for module in [*(f"m{number}" for number in range(choose.randint(0, 2))), "main"]:
        lines = [HEAD]
        if modules:
            link = choose.choice(LINKS)
            first, inner = (each.format(module=list(modules)[-1], name=name) for each in link)
            lines.append(first)
        for number in range(choose.randint(1, 3)):
            name, n = f"{module}_{number}", choose.randrange(100, 999)
            lines.append(choose.choice(PIECES).format(name=name, n=n, inner=inner))
            inner = f"{name}()"
        modules[module] = "\n".join([*lines, ""])
    modules["main"] += TAIL.format(inner=inner, n=choose.randrange(100, 999))
    return modules


def edit(choose, modules, inputs):
    if choose.random() < 0.25:
        inputs[choose.choice(list(inputs))] = str(choose.randrange(2, 99))
    else:
        text = modules[name := choose.choice(list(modules))]
        start, end = choose.choice(list(re.finditer(r"\d{3}", text))).span()
        modules[name] = f"{text[:start]}{choose.randrange(100, 999)}{text[end:]}"


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=[pytest.mark.long, pytest.mark.full][: (seed > 1) + (seed > 11)])
        for seed in range(24)
    ],
)
def test_a_store_changes_no_result(scripts, seed, pytestconfig):
    choose = random.Random(seed + 1000 * int(pytestconfig.option.programs))
    modules, inputs = (
        generate(choose),
        {"data": "1", "setting": "1", "variable": "1", "argument": "1"},
    )

    def run(store):
        for name, text in modules.items():
            scripts.put(f"{name}.py", text)
        scripts.put("data", inputs["data"]), scripts.put("setting", inputs["setting"])
        return scripts.run("main.py", inputs["argument"], V=inputs["variable"], STORE=store)

    first = run("store")
    modules = {name: f"{text}# A comment.\n" for name, text in modules.items()}
    assert (run("store"), scripts.stderr) == ((first[0], 0), ""), scripts.stderr
    for _ in range(2):
        edit(choose, modules, inputs)
        assert run("store")[0] == run("")[0], modules
