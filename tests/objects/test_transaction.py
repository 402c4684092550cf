"""A transaction undoes what code changed, and its outcome does the same again, as Python did."""

import copy
import random
import types

import numpy as np
import pytest

from zymase.objects import Graph, Kind, Outcome, Scopes, Transaction

CHANGES = [
    lambda s: s.items.append(len(s.items)),
    lambda s: s.items and s.items.pop(0),
    lambda s: s.items.reverse(),
    lambda s: s.table.update(new=s.items),
    lambda s: s.table.pop("a", None),
    lambda s: s.table.update(b=s.table.pop("b", 0)),  # It moves to the end.
    lambda s: s.members.symmetric_difference_update({1, 5}),
    lambda s: setattr(s, "extra", [s.table]),
    lambda s: vars(s).pop("spare", None),
]


def state():
    return types.SimpleNamespace(
        items=[1, 2, 3], table={"a": 1, "b": 2, "c": 3}, members={1, 2}, spare=0
    )


def described(s):
    """With the order of the dict, and whether it shares the list."""
    return vars(s), list(s.table), s.table.get("new") is s.items


@pytest.mark.parametrize("seed", range(40))
def test_changes_are_undone_and_can_be_made_again(seed):
    changes = random.Random(seed).choices(CHANGES, k=4)
    traced, later, plain = state(), state(), state()
    transaction = Transaction(Graph(traced, Kind.ARRAY))
    for change in changes:
        change(traced)
        change(plain)
    outcome = Outcome(transaction, traced.items)
    transaction.roll_back()
    assert described(traced) == described(state())
    result = outcome.apply([node.obj for node in Graph(later, Kind.ARRAY).nodes], [])
    assert described(later) == described(plain) and result is later.items


def test_a_stand_in_goes_into_a_copy_and_into_a_closure_only_for_a_while():
    passed, captured = [np.ones(1)], np.ones(1)

    def f():
        return captured

    originals = [passed[0], captured]
    graph = Graph((passed, f), Kind.ARRAY, scopes=Scopes(None))
    transaction = Transaction(graph, dict(zip(graph.leaves, "ab", strict=True)))
    assert transaction.root[0] == ["a"] and f() == "b" and passed[0] is originals[0]
    transaction.roll_back()
    assert f() is originals[1]


@pytest.mark.parametrize(
    ("atom", "write", "read"),
    [
        (bytearray(b"ab"), lambda x: x.extend(b"c"), bytes),
        (np.array(["a", "b"]), lambda x: x.fill("c"), list),
        (np.random.default_rng(0), lambda x: x.random(), lambda x: x.random()),
        (random.Random(0), lambda x: x.random(), lambda x: x.random()),
    ],
)
def test_a_write_to_an_atom_is_seen_and_undone(atom, write, read):
    expected, transaction = read(copy.deepcopy(atom)), Transaction(Graph([atom], Kind.ARRAY))
    assert not transaction.written_atoms()
    write(atom)
    assert [node.path for node in transaction.written_atoms()] == ["[0]"]
    transaction.roll_back()
    assert read(atom) == expected
