"""Arguments that cannot be hashed are keyed by their content."""

import dataclasses
import threading
from argparse import Namespace

import pytest
from support import audit_of, loads

from filecache import cached_by_file


@dataclasses.dataclass
class Options:
    columns: list


@dataclasses.dataclass(frozen=True)
class Frozen:
    columns: list


@pytest.mark.parametrize("make", [Options, Frozen, lambda columns: Namespace(columns=columns)])
def test_as_it_is_at_the_time_of_the_call(make, no_old_sites):
    load = cached_by_file()(lambda options, *rest, **named: (options.columns, rest, named))
    options = make(["a"])
    assert [load(options)[0], load(make(["a"]))[0], loads(load)] == [["a"], ["a"], 1]
    options.columns.append("b")
    assert [load(options)[0], load(make(["a"]))[0], loads(load)] == [["a", "b"], ["a"], 2]
    for _ in range(2):
        assert load(options, [options], other=options)[2] == {"other": options}
    assert (loads(load), audit_of(load)) == (3, [])


def test_shared_parts_and_cycles():
    load, word = cached_by_file()(lambda options: None), "a" * 3
    load(Options([word, word])), load(Options([word, "".join("aaa")]))
    (cycle := Options([])).columns.append(cycle)
    load(cycle), load(cycle)
    assert loads(load) == 2


def test_what_cannot_be_pickled_is_refused():
    with pytest.raises(TypeError, match=r"cannot be part of the cache key.*pass key="):
        cached_by_file()(lambda options: None)(Options([threading.Lock()]))


@pytest.mark.long
def test_frames_and_arrays():
    pd, np = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    load = cached_by_file()(lambda data: data[:2])
    frame, array = pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")}), np.arange(10**6)
    for data in (frame, frame.copy(), array, array.copy()):
        load(data)
    assert loads(load) == 2
    array[0] = frame.loc[0, "a"] = 7
    assert (load(array)[0], load(frame).a[0], load(np.arange(10**6))[0]) == (7, 7, 0)
    load(array.reshape(1000, 1000)), load(array.view("float64"))
    assert loads(load) == 6


def test_in_the_store_its_class_counts_and_the_order_of_a_set_does_not(scripts):
    def run(factor, seed):
        scripts.script(
            "main.py",
            f"""
            import dataclasses
            @dataclasses.dataclass
            class Options:
                names: set
                def size(self): return len(self.names) * {factor}
            @cached_by_file(store=STORE)
            def load(options):
                ran()
                return options.size()
            print(load(Options(set("abcdefgh"))))
            """,
        )
        return scripts.run("main.py", PYTHONHASHSEED=seed), scripts.stderr

    expected = [(("8", 1), ""), (("8", 0), ""), (("16", 1), "")]
    assert [run(1, "1"), run(1, "2"), run(2, "2")] == expected


def test_a_sentinel_has_no_content_to_be_keyed_by():
    with pytest.raises(TypeError, match="pass key="):
        cached_by_file()(lambda options: options.columns)(Options(object()))


def test_parts_that_are_shared_many_times_over_are_keyed_once():
    options = Options([])
    for _ in range(60):
        options = Options([options, options])
    load = cached_by_file()(lambda options: len(options.columns))
    assert [load(options), load(options), loads(load)] == [2, 2, 1]


@pytest.mark.long
def test_the_lists_in_a_frames_cells_are_not_shared():
    pandas = pytest.importorskip("pandas")
    head = cached_by_file()(lambda frame: frame.head(1))
    head(frame := pandas.DataFrame({"tags": [["a"]]}))
    frame.tags[0].append("b")
    assert head(pandas.DataFrame({"tags": [["a"]]})).tags[0] == ["a"]
