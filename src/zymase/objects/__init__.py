"""Walks graphs of ordinary Python objects, rebuilds them, and undoes changes to them."""

from zymase.objects.atoms import (
    BUFFERS,
    Snapshot,
    atom_copy,
    generator_state,
    is_immutable,
    same_atom,
    set_generator_state,
)
from zymase.objects.attributes import INSTANCE, are_all, observing, own_size
from zymase.objects.containers import (
    BOUND_METHOD,
    RECORDS,
    Container,
    Key,
    Record,
    container_of,
    slots_of,
)
from zymase.objects.fields import Static, fields_marked
from zymase.objects.graph import Graph, Node
from zymase.objects.kinds import PYTHON_NUMBERS, Kind, kind_of
from zymase.objects.outcome import Outcome
from zymase.objects.reads import Absent, Probe, Reads, Table
from zymase.objects.results import Pickled
from zymase.objects.scopes import Scope, Scopes, cell_value, cells_of, names_any_global, names_in
from zymase.objects.transaction import Edit, Transaction, difference
