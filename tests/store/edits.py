"""Programs in which 30 can become 60: the code above a loader, its result, and a helper module."""

MODELS = "from pydantic import BaseModel\nclass Db(BaseModel):\n    port: int = 30\n"
PARSE = "def parse(): return 30"

IN_ONE_MODULE = {
    "a nested model": (
        f"{MODELS}class App(BaseModel):\n    dbs: list[Db]",
        "App(dbs=[{}]).dbs[0].port",
    ),
    "a model in a union": (
        f"{MODELS}class App(BaseModel):\n    db: Db | None",
        "App(db={}).db.port",
    ),
    "an attrs class": ("import attrs\n@attrs.define\nclass A:\n    n: int = 30", "A().n"),
    "a default factory": (
        "from dataclasses import *\n@dataclass\nclass A:\n"
        "    n: int = field(default_factory=lambda: 30)",
        "A().n",
    ),
    "a made class": (
        "import dataclasses\nA = dataclasses.make_dataclass('A', [('n', int, 30)])",
        "A().n",
    ),
    "a named tuple": ("import typing\nclass A(typing.NamedTuple):\n    n: int = 30", "A().n"),
    "a setter": (
        "class A:\n    def __init__(self): self.v = 1\n    @property\n"
        "    def v(self): return self._v\n    @v.setter\n    def v(self, v): self._v = v * 30",
        "A().v",
    ),
    "a metaclass": (
        "class M(type):\n    def __call__(cls): return 30\nclass A(metaclass=M): ...",
        "A()",
    ),
    "a subclass": (
        "class Base: ...\nclass A(Base):\n    n = 30",
        "Base.__subclasses__()[0].n",
    ),
    "a dunder global": ("__version__ = 30", "__version__"),
    "a dunder attribute": ("class A:\n    __size__ = 30", "A.__size__"),
    "a docstring": ("def f():\n    '30'", "f.__doc__"),
    "a function's attribute": ("def f(): ...\nf.n = 30", "f.n"),
    "an annotation": ("class A:\n    n: 30", "A.__annotations__['n']"),
    "a table that is also written": (
        "T = {'n': 30}\nclass C:\n    def get(self): return T['n']\n    def put(self, k): T[k] = 0",
        "C().get()",
    ),
    "a context variable": (
        "import contextvars\nV = contextvars.ContextVar('v')\nV.set(30)",
        "V.get()",
    ),
    "a thread's own": ("import threading\nL = threading.local()\nL.n = 30", "L.n"),
    "a registry": (
        "R = {}\ndef add(f): R['x'] = f\n@add\ndef _(): return 30",
        "R['x']()",
    ),
    "a library's decorator": (
        "import contextlib\n@contextlib.contextmanager\ndef f(): yield 30",
        "f().__enter__()",
    ),
    "a partial method": (
        "import functools\nclass A:\n    def f(self, n): return n\n"
        "    g = functools.partialmethod(f, 30)",
        "A().g()",
    ),
    "a data frame": ("import pandas\nF = pandas.DataFrame({'n': [30]})", "F.n[0]"),
    "an item getter": ("import operator\nG = operator.itemgetter(30)", "G(range(99))"),
}
# A hit could not repeat what these loads do to a global.
CHANGE_A_GLOBAL = {
    "a memo": (
        "M = {}\ndef get():\n    if not M: M['n'] = 30\n    return M['n']",
        "get()",
    ),
    "a lazy singleton": (
        "import sqlite3\nC = None\ndef get():\n    global C\n    C = C or sqlite3.connect('')\n"
        "    return C.execute('select 30').fetchone()[0]",
        "get()",
    ),
    "a default dict": ("import collections\nD = collections.defaultdict(lambda: 30)", "D[0]"),
}
# These cannot be described without their source.
BY_SOURCE_ALONE = {
    "a msgspec struct": ("import msgspec\nclass A(msgspec.Struct):\n    n: int = 30", "A().n"),
    "a library's object": ("import struct\nROW = struct.Struct('30s')", "ROW.size"),
    "a library's setting": (
        "import yaml\nyaml.SafeLoader.add_constructor('!n', lambda *_: 30)",
        "yaml.safe_load('!n x')",
    ),
    "a patched library": ("import math\nmath.thirty = 30", "math.thirty"),
    "a generator": ("G = (n for n in [30])", "next(G)"),
}
WITH_A_HELPER = {
    "a module as an argument": ("import helpers\ndef f(m): return m.N", "f(helpers)", "N = 30"),
    "an import in a function": (
        "def f():\n    import helpers\n    return helpers.parse()",
        "f()",
        PARSE,
    ),
    "an import by another name": ("from helpers import parse as p", "p()", PARSE),
    "a star import": ("from helpers import *", "parse()", PARSE),
    "a literal getattr": ("import helpers", "getattr(helpers, 'parse')()", PARSE),
    "a module's __getattr__": ("import helpers", "helpers.n", "def __getattr__(name): return 30"),
    "an imported object": (
        "from helpers import ROW",
        "ROW.size",
        "import struct\nROW = struct.Struct('30s')",
    ),
    "an import for its effect": (
        "import decimal, helpers",
        "decimal.getcontext().prec",
        "import decimal\ndecimal.getcontext().prec = 30",
    ),
}
# Any function could be meant, so none is unrelated.
COMPUTED = {
    "a literal lookup": (PARSE, "globals()['parse']()", ""),
    "a computed getattr": ("import helpers\nN = 'rse'", "getattr(helpers, 'pa' + N)()", PARSE),
    "a computed global": (f"{PARSE}\nN = 'rse'", "globals()[f'pa{N}']()", ""),
    "a computed import": (
        "import importlib\nN = 'ers'",
        "importlib.import_module('help' + N).parse()",
        PARSE,
    ),
    "eval": (PARSE, "eval('par' 'se()')", ""),
}
EDITS = {
    **{name: (*parts, "") for name, parts in (IN_ONE_MODULE | BY_SOURCE_ALONE).items()},
    **WITH_A_HELPER,
    **COMPUTED,
}
