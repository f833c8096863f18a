"""A small node's candidates: the first inputs in its order that vary among its rows."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import next_input, restore_inputs
from daskforest.kernels.layout import BINS, KernelSettings
from daskforest.kernels.numba.intrinsics import WORDS, flattened, note_differences, stack_array
from daskforest.kernels.numba.jit import i64, inline, routine, u64
from daskforest.kernels.subtrees.node_rows import entry_at, offset

# An input that is the same in this many rows is probably constant.
_GLANCE = 16
_CHUNK = 8 * WORDS


class InputOrder(NamedTuple):
    inputs: Array  # int32[inputs]: see hashing.next_input
    swaps: Array
    candidates: Array  # int32[candidates]
    constant: Array  # bool[inputs]: known to be constant in the current node
    constants: Array  # int32[inputs]: the same inputs, in the order in which they were found


@inline
def _input_varies(flat: Array, feature: int, entries: Array) -> bool:
    first = flat[offset(entries[0]) + u64(feature)]
    for i in range(len(entries) - 1, 0, -1):
        if flat[offset(entries[u64(i)]) + u64(feature)] != first:
            return True
    return False


@routine
def _has_level_of(rows: int, flat: Array, feature: int, entries: Array) -> bool:
    if len(entries) < rows:
        return False
    counts = stack_array(BINS, np.uint32)
    for i in range(BINS):
        counts[i] = 0
    for entry in entries:
        level = flat[offset(entry) + u64(feature)]
        counts[level] += 1
        if counts[level] >= rows:
            return True
    return False


@inline
def _byte(words: Array, at: int) -> Any:
    return np.uint8(words[u64(at >> 3)] >> u64(8 * (at & 7)))


@routine
def _sweep(bins: Array, feature: int, entries: Array, done: int, out: Array) -> int:
    """Set the bits of `out` in which rows differ, for the chunk of inputs around `feature`.

    Goes on from row `done` until that input has varied, and returns the row reached.
    """
    flat, start = flattened(bins), feature & -_CHUNK
    words, first = (bins.shape[1] - start) // 8, i64(offset(entries[0])) + start
    ends = u64(start), u64(min(start + _CHUNK, bins.shape[1]) - 1)
    differing = stack_array(WORDS, np.uint64)
    while done < len(entries) and not _byte(out, feature - start):
        for word in range(WORDS):
            differing[word] = out[word]
        for i in range(done, min(done + 4 * _GLANCE, len(entries))):
            at = i64(offset(entry_at(flat, entries, i, ends))) + start
            note_differences(flat, at, first, words, differing)
        for word in range(WORDS):
            out[word] = differing[word]
        done += 4 * _GLANCE
    return done


@inline
def _note_constant(feature: int, known: int, constant: Array, constants: Array) -> int:
    constant[u64(feature)], constants[u64(known)] = True, feature
    return known + 1


@inline
def find_candidates(
    bins: Array, entries: Array, key: int, known: int, settings: KernelSettings, order: InputOrder
) -> tuple[int, int]:
    """Find the first inputs that vary. Returns their number and that of known constants."""
    inputs, swaps, candidates, constant, constants = order
    flat, swept = flattened(bins), stack_array(WORDS, np.uint64)
    categorical, level_rows = settings.categorical, settings.level_rows
    found, position, chunk, done = 0, i64(0), -1, i64(0)
    while found < len(candidates) and position < len(inputs):
        feature = next_input(key, position, inputs, swaps)
        position += 1
        if constant[u64(feature)]:
            continue
        if not _input_varies(flat, feature, entries[:_GLANCE]):
            if len(entries) <= _GLANCE:
                known = _note_constant(feature, known, constant, constants)
                continue
            # Constants come in numbers, and one sweep finds all those of a chunk.
            if feature & -_CHUNK != chunk:
                chunk, done = feature & -_CHUNK, i64(0)
                for word in range(WORDS):
                    swept[word] = 0
            done = _sweep(bins, feature, entries, done, swept)
            if not _byte(swept, feature - chunk):
                for other in range(chunk, min(chunk + _CHUNK, len(inputs))):
                    if not (_byte(swept, other - chunk) | constant[other]):
                        known = _note_constant(other, known, constant, constants)
                continue
        # Levels that all travel together are as one, here and in every node below.
        grouped = level_rows > 1 and categorical[u64(feature)]
        if grouped and not _has_level_of(level_rows, flat, feature, entries):
            known = _note_constant(feature, known, constant, constants)
            continue
        candidates[u64(found)] = feature
        found += 1
        # Any number parts two rows in the same way, and the first of equal candidates wins.
        if len(entries) == 2 and not categorical[u64(feature)]:
            break
    restore_inputs(position, inputs, swaps)
    return found, known
