"""The walk, with `copy.deepcopy` as the oracle for what a rebuilt graph must be."""

import collections
import copy
import dataclasses
import enum
import pickle
import random

import numpy as np
import pytest

import zymase as zy
from zymase.objects import Graph, Kind, Scopes, kind_of

Point = collections.namedtuple("Point", "x y")
SCALE = np.ones(2)


@dataclasses.dataclass
class Pair:
    left: object
    right: object


@dataclasses.dataclass
class Settings:
    weight: np.ndarray
    table: zy.Static[np.ndarray]


def random_structure(rng, made, depth=3):
    """Later parts may refer to earlier ones, and a list may hold itself."""
    if made and rng.random() < 0.25:
        return rng.choice(made)
    if depth == 0:
        made.append(np.full(2, rng.random()))
        return rng.choice([made[-1], rng.random(), None])
    a, b = (random_structure(rng, made, depth - 1) for _ in range(2))
    new = rng.choice([[a, b], {2: a, 1: b}, Pair(a, b), Point(a, b), collections.deque([a, b], 3)])
    if type(new) is list and rng.random() < 0.3:
        new.append(new)
    made += [new] * (type(new) is not Point)  # Tuples have no identity to keep.
    return new


@pytest.mark.parametrize("seed", range(30))
def test_a_rebuilt_graph_is_a_deep_copy(seed):
    root = random_structure(random.Random(seed), [])
    graph = Graph(root, Kind.ARRAY)
    rebuilt = graph.rebuild([leaf.obj.copy() for leaf in graph.leaves])
    # A pickle tells which objects are shared, as well as their contents.
    assert pickle.dumps(rebuilt) == pickle.dumps(copy.deepcopy(root))
    assert not {id(n.obj) for n in graph.nodes if n.is_mutable} & {
        id(n.obj) for n in Graph(rebuilt, Kind.ARRAY).nodes
    }


def test_leaves_come_in_the_order_of_sorted_keys_with_their_paths():
    graph = Graph({"b": [1.0, 2], "a": Pair(3.0, "text")}, Kind.FLOAT)
    assert [(leaf.path, leaf.obj) for leaf in graph.leaves] == [("['a'].left", 3), ("['b'][0]", 1)]


@pytest.mark.parametrize(
    ("options", "count"), [({}, 1), ({"separate": True}, 2), ({"shared": Kind.NONE}, 3)]
)
def test_an_array_in_several_places(options, count):
    assert len(Graph(([SCALE, SCALE], SCALE), Kind.ARRAY, **options).leaves) == count


def test_a_static_field_holds_no_leaf():
    graph = Graph(Settings(np.ones(2), np.ones(2)), Kind.ARRAY)
    assert [leaf.path for leaf in graph.leaves] == [".weight"]


def test_scopes_lead_to_what_code_can_name():
    offset, unnamed = np.ones(2), np.ones(2)

    def f(x, default=unnamed[:1]):
        return x * SCALE + offset

    found = {id(leaf.obj) for leaf in Graph(f, Kind.ARRAY, scopes=Scopes(None)).leaves}
    assert found == {id(SCALE), id(offset), id(f.__defaults__[0])}
    assert not Graph(f, Kind.ARRAY).leaves


@pytest.mark.parametrize(
    ("x", "kind"),
    [
        (True, Kind.BOOL),
        (1, Kind.INT),
        (enum.IntEnum("Colour", "red").red, Kind.INT_SUBCLASS),
        (1j, Kind.FLOAT),
        (np.float64(1), Kind.SCALAR),  # Although it is a subclass of float.
        (np.str_("a"), Kind.OTHER),
        (np.ones(2, ">f4"), Kind.ARRAY),
        (np.ma.ones(2), Kind.ARRAY_SUBCLASS),
        (np.array(["a"]), Kind.OTHER_ARRAY),
        (np.random.default_rng(0), Kind.GENERATOR),
        (np.random.default_rng(0).normal, Kind.SAMPLER),
        (random.Random(0).random, Kind.SAMPLER),
        (random.SystemRandom(), Kind.FOREIGN),
        ([].append, Kind.OTHER),
        (zy.DeviceArray, Kind.OTHER),
    ],
    ids=lambda x: type(x).__name__,
)
def test_kinds(x, kind):
    assert kind_of(x) is kind


def test_kinds_of_our_own_arrays():
    seen = []
    zy.jit(lambda x: seen.extend(map(kind_of, (x, x[0], float(x[0]), int(x[0]), x[x > 0]))))(SCALE)
    array, scalar = Kind.TRACED_ARRAY, Kind.TRACED_SCALAR
    assert seen == [array, scalar, scalar, Kind.TRACED_INT, array]
    placed = zy.to_device(SCALE)
    assert (kind_of(placed), kind_of(placed[0])) == (Kind.DEVICE_ARRAY, Kind.DEVICE_SCALAR)
