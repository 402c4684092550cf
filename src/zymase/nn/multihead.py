"""Scaled dot-product attention, its layer, and its cache for decoding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zymase import hlo, tracing
from zymase.errors import hiding_our_frames, located
from zymase.hlo import Array
from zymase.nn import init
from zymase.nn.arguments import require_multiple, size, source_of
from zymase.nn.basic import Dense, Dropout
from zymase.nn.layer import Layer, activated
from zymase.nn.naming import State
from zymase.nn.operands import affine, array, cast, floats, product, widened, with_features
from zymase.objects import Static
from zymase.random.generator import Seed
from zymase.tracing import Operand
from zymase.tracing.validation import refuse
from zymase.transforms.derivatives import stop_gradient
from zymase.transforms.signatures import Function


@hiding_our_frames
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Array:
    """`softmax(scale * query @ key.mT) @ value`, for arrays `(..., length, features)`.

    `mask` broadcasts to `(..., queries, keys)`. A bool one is True where a query may attend, and a
    float one is added to the scores. If `causal`, query `i` sees keys 0 to `i`. A query that sees
    no key gives zeros. `scale` defaults to `features ** -0.5`.
    """
    return _attend(floats(query), floats(key), floats(value), [mask], causal, scale, None)


def _attend(
    query: Array,
    key: Array,
    value: Array,
    masks: Sequence[Operand | None],
    causal: bool,
    scale: float | None,
    dropout: Function | None,
) -> Array:
    scores = widened(query @ key.swapaxes(-1, -2))
    scores = scores * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    for mask in [array(mask) for mask in masks if mask is not None]:
        scores = _masked(scores, mask)
    if causal:
        queries, keys = map(_positions, scores.shape[-2:])
        scores = np.where(queries[:, None] >= keys, scores, -np.inf)
    largest = stop_gradient(np.max(scores, -1, keepdims=True, initial=-np.inf))
    is_blind = largest == -np.inf
    terms = np.exp(scores - np.where(is_blind, 0, largest))
    weights = terms * (1 / np.where(is_blind, 1, np.sum(terms, -1, keepdims=True)))
    return product(cast(activated(dropout, weights), np.result_type(query, key)), value)


def _positions(length: int) -> Any:
    """Traced, since NumPy would compute the whole mask while tracing."""
    is_traced = tracing.active_trace() and type(length) is int
    return (
        tracing.new_array(hlo.iota((length,), 0))
        if is_traced
        else tracing.traced_call(np.arange, length)
    )


def _masked(scores: Array, mask: Array) -> Array:
    pairs = zip(reversed(scores.shape), reversed(mask.shape), strict=False)
    if mask.ndim > scores.ndim or any(n not in (full, 1) for full, n in pairs):
        problem = f"a mask of shape {mask.shape} does not broadcast to the scores {scores.shape}"
        raise located(ValueError(f"{problem}, whose last axes are queries and keys"))
    if mask.dtype == hlo.BOOL:
        return np.where(mask, scores, -np.inf)
    if not hlo.is_float(mask.dtype):
        advice = "Convert a mask of zeros and ones with .astype(bool)."
        raise located(TypeError(f"a mask holds bools or floats, not {mask.dtype}. {advice}"))
    return scores + cast(mask, scores.dtype)


class KVCache:
    """The keys and values that one `MultiHeadAttention` has seen, for decoding token by token.

    The first call allocates room for `max_length` positions, so later calls have fixed shapes and
    compile once. Without `max_length`, the arrays grow with each call.
    """

    max_length: Static[int | None]
    keys: State[Any]
    values: State[Any]
    """Each is `(..., heads, positions, features)`, or None before the first call."""

    @hiding_our_frames
    def __init__(self, max_length: int | None = None) -> None:
        self.max_length = None if max_length is None else size("max_length", max_length)
        self.keys = self.values = None
        self.length = 0
        """How many positions are filled."""

    def _extend(self, keys: Array, values: Array) -> Array:
        """Store these after the others. Returns their positions."""
        count, room = keys.shape[-2], self.max_length
        if self.keys is None:
            shape = (*keys.shape[:-2], room or 0, keys.shape[-1])
            self.keys, self.values = (np.zeros_like(x, shape=shape) for x in (keys, values))
        if self.keys.shape[:-2] != keys.shape[:-2] or self.keys.shape[-1] != keys.shape[-1]:
            problem = f"the cache holds keys of shape {self.keys.shape}, not like {keys.shape}"
            raise located(ValueError(f"{problem}. Make a new one for each layer and each batch."))
        if room is None:
            start = self.keys.shape[-2]
            self.keys = np.concatenate([self.keys, keys], -2)
            self.values = np.concatenate([self.values, values], -2)
        else:
            start = self.length
            message = f"the cache is full at {room} positions. Make one with a larger max_length."
            refuse(_counter(start) + count > room, ValueError, message)
            _write_rows(self.keys, keys, start)
            _write_rows(self.values, values, start)
        self.length = start + count
        positions: Array = _counter(start) + tracing.traced_call(np.arange, count)
        return positions

    def _widened(self, mask: Array, count: int) -> Array:
        """A mask over the keys so far and `count` new ones, padded to the whole room."""
        given, room = mask.shape[-1] if mask.ndim else 0, self.max_length or 0
        message = f"a mask of {given} keys does not cover those in the cache. Include them too."
        refuse(_counter(self.length) + count > given, ValueError, message)
        padding = [(0, 0)] * (mask.ndim - 1) + [(0, room - given)]
        return np.pad(mask, padding) if given < room else mask


def _counter(number: int) -> Any:
    """In a trace it is a value of the program, so that no trace depends on it."""
    return tracing.wrap(tracing.value_of(number)) if tracing.active_trace() else number


def _write_rows(target: Array, rows: Array, start: int) -> None:
    if tracing.active_trace() is None:
        target[..., start : start + rows.shape[-2], :] = rows
    else:
        corner: list[hlo.Value | int] = [*[0] * (rows.ndim - 2), tracing.value_of(start), 0]
        old, new = tracing.value_of(target), tracing.value_of(rows, target.dtype)
        tracing.assign(target, hlo.dynamic_update_slice(old, new, corner))


class MultiHeadAttention(Layer):
    """Attention over sequences `(..., length, embed_dim)`.

    `in_proj_weight`, of shape `(embed_dim, 3 * embed_dim)`, makes queries, keys and values.
    `dropout` applies to the attention weights.
    """

    num_heads: Static[int]
    causal: Static[bool]

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        rng: Seed = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        width, is_seeded, rng = size("embed_dim", embed_dim), rng is not None, source_of(rng)
        require_multiple("embed_dim", width, "num_heads", num_heads)
        self.num_heads, self.causal = num_heads, causal
        self.in_proj_weight = init.xavier_uniform((width, 3 * width), rng=rng, dtype=dtype)
        self.in_proj_bias = init.zeros((3 * width,), dtype=dtype) if bias else None
        self.out_proj = Dense(width, width, bias=bias, rng=rng, dtype=dtype, bias_init=init.zeros)
        self.dropout = Dropout(dropout, rng=rng if is_seeded else None) if dropout else None

    @property
    def embed_dim(self) -> int:
        return len(self.in_proj_weight)

    def __call__(
        self,
        query: Operand,
        key: Operand | None = None,
        value: Operand | None = None,
        *,
        mask: Operand | None = None,
        key_padding_mask: Operand | None = None,
        causal: bool | None = None,
        cache: KVCache | None = None,
    ) -> Array:
        """`key` defaults to `query`, and `value` to `key`.

        `mask` is as for `nn.attention`, of shape `(queries, keys)`, `(batch, queries, keys)` or
        `(batch, heads, queries, keys)`. `key_padding_mask`, `(batch, keys)`, is True at padding.

        With a `cache`, `query` holds only the new positions, and masks cover the earlier keys too.
        The call is then causal unless `causal=False`.
        """
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = map(self._split_heads, self._projected(query, key, value))
        masks = [None if mask is None else array(mask)]
        if masks[0] is not None and 2 < masks[0].ndim < q.ndim:
            masks[0] = masks[0][..., None, :, :]
        if key_padding_mask is not None:
            padding = array(key_padding_mask)[..., None, None, :]
            masks.append(~padding if padding.dtype == hlo.BOOL else padding)
        if cache is not None:
            if key is not query:
                problem = "a cache is for self-attention, so `key` must be `query`"
                raise located(ValueError(f"{problem}. Attend to another sequence without one."))
            given = [cache._widened(mask, k.shape[-2]) for mask in masks if mask is not None]
            positions = cache._extend(k, v)
            k, v, masks = cache.keys, cache.values, [*given]
            slots = tracing.traced_call(np.arange, k.shape[-2])
            masks.append(slots <= (positions[-1:] if causal is False else positions)[:, None])
        causal = cache is None and (self.causal if causal is None else causal)
        heads = _attend(q, k, v, masks, causal, None, self.dropout).swapaxes(-2, -3)
        return self.out_proj(heads.reshape(*heads.shape[:-2], self.embed_dim))

    def _projected(self, *inputs: Operand) -> list[Array]:
        weight, bias, width = self.in_proj_weight, self.in_proj_bias, self.embed_dim
        parts = [slice(start, start + width) for start in range(0, 3 * width, width)]
        if inputs[0] is inputs[1] is inputs[2]:
            joint = affine(with_features(self, inputs[0], width), weight, bias)
            return [joint[..., part] for part in parts]
        return [
            affine(
                with_features(self, x, width), weight[:, part], None if bias is None else bias[part]
            )
            for x, part in zip(inputs, parts, strict=True)
        ]

    def _split_heads(self, x: Array) -> Array:
        if x.ndim < 2:
            raise located(ValueError(f"attention takes (..., length, features), not {x.shape}"))
        heads = x.reshape(*x.shape[:-1], self.num_heads, x.shape[-1] // self.num_heads)
        return heads.swapaxes(-2, -3)
