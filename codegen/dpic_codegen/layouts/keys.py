"""C layouts that compare floats as unsigned integers of the same order, with no floating-point unit.

Such an integer is a float's key. There are three layouts: packed tables, the smallest; steps, which walk
several rows or trees in turn without a branch, as VPred does (Asadi, Lin and de Vries, 2014); and AVX-512.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from dpic_codegen.graph import Graph, Split, by_levels
from dpic_codegen.rendering import render
from dpic_codegen.writer import BYTES, Writer, unsigned

_MOST_VECTOR_SPLITS = 1 << 16
_MOST_VECTOR_INPUTS = 1 << 21  # so that an offset into a block of rows fits 31 bits


def key_kind(w: Writer) -> str:
    return f"u{8 * BYTES[w.real]}"


def keys_of(w: Writer, values: ArrayLike) -> list[int]:
    """What key.j2 gives. Minus zero comes just before zero, and NaNs lie beyond the infinities."""
    size = BYTES[w.real]
    bits = np.asarray(values, dtype=f"f{size}").view(f"u{size}")
    sign = 1 << (8 * size - 1)
    keys: list[int] = np.where(bits >= sign, ~bits, bits | sign).tolist()
    return keys


def hexadecimal(numbers: Sequence[int]) -> list[str]:
    return [f"0x{number:x}" for number in numbers]


def fragment(w: Writer, name: str, **context: object) -> None:
    """Define what a template of C holds, after the key function that it may use."""
    lowest, highest = hexadecimal(keys_of(w, [-np.inf, np.inf]))
    shared = {"name": w.prefix, "NAME": w.prefix.upper(), "real": w.real, "key": w.type(key_kind(w))}
    for part in ("key", name):
        if part not in w.definitions:
            text = render("c", f"{part}.j2", w.own, **shared, lowest=lowest, highest=highest, **context)
            w.definitions[part] = text.rstrip()


def packed_walker(w: Writer, splits: Sequence[Split]) -> str:
    """Define `walk(obs, root)` over the smallest tables: a key, and one word for all else of a split."""
    links, widths, leaves = _links(splits)
    kind, *apart = (unsigned((1 << sum(bits)) - 1) for bits in (widths, widths[:1], widths[1:]))
    if BYTES[apart[0]] + BYTES[apart[1]] < BYTES[kind]:
        w.table("inputs_read", apart[0], [split.term for split in splits])
        links, widths, kind = [link >> widths[0] for link in links], [0, *widths[1:]], apart[1]
    w.table("thresholds", key_kind(w), hexadecimal(keys_of(w, [split.threshold for split in splits])))
    w.table("links", kind, hexadecimal(links))
    fragment(w, "packed", link=w.type(kind), widths=widths, leaves=leaves)
    return w.private("walk")


def define_vectors(w: Writer, graph: Graph, prefetches: bool) -> bool:
    """Define `walk_vectors`, which takes 16 rows at a time through packed tables, if the tree suits it."""
    fits = len(graph.splits) <= _MOST_VECTOR_SPLITS and len(w.policy.inputs) <= _MOST_VECTOR_INPUTS
    if w.real != "float" or graph.size() > len(graph.splits) or not fits:
        return False
    splits, levels = by_levels(graph)
    links, widths, leaves = _links(splits)
    if sum(widths) > 32:
        return False
    thresholds = keys_of(w, [split.threshold for split in splits])
    tables: dict[str, Sequence[object]] = {
        "thresholds": hexadecimal(thresholds),
        "links": hexadecimal(links),
        "levels": levels,
    }
    listed = {name: w.listed(items) for name, items in tables.items()}
    fragment(w, "vectors", **listed, count=len(splits), widths=widths, leaves=leaves, prefetches=prefetches)
    return True


def _links(splits: Sequence[Split]) -> tuple[list[int], list[int], int]:
    """The links that packed.j2 describes, the bits of each of their fields, and the number of leaves."""
    terms, _, nan_lefts, lefts, rights, *_ = zip(*splits, strict=True)
    children = np.array([lefts, rights])
    leaves = 1 + int((~children).max())
    exits = np.where(children < 0, ~children, leaves + children - np.arange(len(splits)) - 1)
    fields = np.vstack([terms, nan_lefts, exits]).astype(np.uint64)
    widths = [max(1, int(field.max()).bit_length()) for field in fields]
    shifts = np.array([0, *accumulate(widths[:-1])], dtype=np.uint64)
    return (fields << shifts[:, None]).sum(axis=0).tolist(), widths, leaves


def define_steps(w: Writer, splits: Sequence[Split]) -> None:
    """Define `step(obs, node)`, which has no branch, and `walk_eight`, which takes eight walks in turn."""
    lowest, highest = keys_of(w, [-np.inf, np.inf])
    count, rows, end = len(splits), [], 0
    for split, key in zip(splits, keys_of(w, [split.threshold for split in splits]), strict=True):
        low, high = (key + 1, highest) if split.nan_left else (lowest, key)
        inside, outside = (child if child >= 0 else count + ~child for child in split.sides)
        rows.append(f"{{0x{low:x}, 0x{high - low:x}, {split.term}, {{{outside}, {inside}}}}}")
        end = max(end, inside, outside)
    rows += [f"{{0, 0, 0, {{{leaf}, {leaf}}}}}" for leaf in range(count, end + 1)]
    fragment(w, "steps", nodes=w.listed(rows), count=count, index=w.type("u16" if end < 1 << 16 else "u32"))
