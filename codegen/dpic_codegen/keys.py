"""C layouts that compare floats as unsigned integers of the same order, with no floating-point unit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dpic_codegen.graph import Split
from dpic_codegen.rendering import render
from dpic_codegen.writer import BYTES, Writer, unsigned


def key_kind(w: Writer) -> str:
    return f"u{8 * BYTES[w.real]}"


def keys_of(w: Writer, values: ArrayLike) -> list[int]:
    """What key.j2 gives. Minus zero comes just before zero, and NaNs lie beyond the infinities."""
    size = BYTES[w.real]
    bits = np.asarray(values, dtype=f"f{size}").view(f"u{size}")
    sign = 1 << (8 * size - 1)
    return np.where(bits >= sign, ~bits, bits | sign).tolist()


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
    leaves = 1 + max(~child for split in splits for child in split.sides)

    def exits(side: str) -> list[int]:
        children = (getattr(split, side) for split in splits)
        return [~child if child < 0 else leaves + child - node - 1 for node, child in enumerate(children)]

    fields = [
        [split.term for split in splits],
        [split.nan_left for split in splits],
        exits("left"),
        exits("right"),
    ]
    links, shifts = [0] * len(splits), [0]
    for field in np.array(fields).tolist():
        links = [link | item << shifts[-1] for link, item in zip(links, field, strict=True)]
        shifts.append(shifts[-1] + max(1, max(field).bit_length()))
    kind = unsigned((1 << shifts[-1]) - 1)
    w.table("thresholds", key_kind(w), hexadecimal(keys_of(w, [split.threshold for split in splits])))
    w.table("links", kind, hexadecimal(links))
    fragment(w, "packed", link=w.type(kind), shifts=shifts[1:], leaves=leaves)
    return w.private("walk")


def ranges(w: Writer, splits: Sequence[Split]) -> list[tuple[int, int]]:
    """For each split, the first key and the span of those that take the first of its `sides`."""
    lowest, highest = keys_of(w, [-np.inf, np.inf])
    keys = keys_of(w, [split.threshold for split in splits])
    return [
        (key + 1, highest - key - 1) if split.nan_left else (lowest, key - lowest)
        for split, key in zip(splits, keys, strict=True)
    ]


def define_steps(w: Writer, splits: Sequence[Split], together: int) -> None:
    """Define `step(obs, node)`, which has no branch, and `walk_all`, which takes many walks in turn."""
    count, rows, largest = len(splits), [], 0
    for split, (low, span) in zip(splits, ranges(w, splits), strict=True):
        inside, outside = (child if child >= 0 else count + ~child for child in split.sides)
        rows.append(f"{{0x{low:x}, 0x{span:x}, {split.term}, {{{outside}, {inside}}}}}")
        largest = max(largest, inside, outside)
    index = max("u16", unsigned(max(largest, len(w.policy.inputs))), key=BYTES.__getitem__)
    fragment(w, "steps", splits=w.listed(rows), count=count, index=w.type(index), together=together)
