"""A damaged or forged model file gets an InputError, and never a crash."""

import base64
import struct
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskforest
from daskforest import InputError
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.tree import PackedTree
from tests.helpers import make_employers, make_table
from tests.model.model_files import read, signed, with_header, written

FRAME = make_table(120, classes=3)


@pytest.fixture(scope="module")
def forest():
    return daskforest.train(FRAME, "y", n_estimators=2, max_depth=4, max_features="all").forest


def with_tree(forest, change):
    """A file with one changed tree, whose checksum and fingerprint are both in order."""
    tree = next(forest.trees.decoded())
    forged = replace(tree, **change(tree))
    with np.errstate(all="ignore"):
        packed = PackedTree.from_tree(forged, forest.scale)
    return written(replace(forest, trees=PackedTrees([packed])))


def test_the_forgeries_here_load_when_they_change_nothing(forest):
    assert read(with_header(written(forest), lambda _: None)).fingerprint == forest.fingerprint
    assert len(read(with_tree(forest, lambda _: {})).trees) == 1


def test_every_truncation(forest):
    data = written(forest)
    for size in range(1, len(data)):
        with pytest.raises(InputError, match=r"m\.forest is damaged: .*cut short"):
            read(data[:size])


def test_every_altered_byte(forest):
    data = written(forest)
    for at in range(len(data)):
        with pytest.raises(InputError, match=r"m\.forest"):
            read(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_a_newer_format_asks_for_an_upgrade(forest):
    data = written(forest)
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        read(signed(data[:8] + struct.pack("<I", 99) + data[12:-32]))


@pytest.mark.parametrize("data", [b"", b"PAR1" * 40, b"\x80\x04K\x01."])
def test_another_kind_of_file(data):
    with pytest.raises(InputError, match="not a daskforest model"):
        read(data)


def edges(*values):
    return base64.b64encode(np.array(values, "<f8").tobytes()).decode()


def packed(counts):
    return base64.b64encode(pa.compress(counts.astype("<i8").tobytes(), "zstd")).decode()


HEADERS = {
    "no trees": lambda h: h.update(tree_bytes=[]),
    "a vast tree": lambda h: h.update(tree_bytes=[2**62]),
    "shifted trees": lambda h: h.update(tree_bytes=[1, sum(h["tree_bytes"]) - 1]),
    "fewer inputs": lambda h: h.update(inputs=h["inputs"][:1]),
    "fewer classes": lambda h: h.update(labels=["c0", "c1"]),
    "renamed classes": lambda h: h.update(labels=["c1", "c0", "c2"]),
    "text as numbers": lambda h: h.update(target_kind="number"),
    "no scale": lambda h: h.update(target_scale=0),
    "an unknown key": lambda h: h.update(code="print()"),
    "too many edges": lambda h: h["inputs"][0].update(edges=edges(*range(300))),
    "falling edges": lambda h: h["inputs"][0].update(edges=edges(2, 1)),
    "broken edges": lambda h: h["inputs"][0].update(edges="AAAA"),
    "too many levels": lambda h: h["inputs"][3].update(levels=list(map(str, range(300)))),
    "a rank twice": lambda h: h["training_counts"].update(ranking=[0] * 7),
    "fewer mean predictions": lambda h: h["training_counts"].update(mean_prediction=[1]),
    "broken counts": lambda h: h["training_counts"].update(packed="AAAA"),
    "counts of fewer inputs": lambda h: h["training_counts"].update(
        packed=packed(np.ones((6, 256)))
    ),
    "counts of no rows": lambda h: h["training_counts"].update(packed=packed(np.zeros((7, 256)))),
    "uneven counts": lambda h: h["training_counts"].update(packed=packed(np.tri(7, 256))),
}


@pytest.mark.parametrize("change", HEADERS.values(), ids=HEADERS)
def test_a_forged_header(forest, change):
    with pytest.raises(InputError, match=r"m\.forest is damaged"):
        read(with_header(written(forest), change))


@pytest.fixture(scope="module")
def with_level_means():
    return daskforest.train(make_employers(3000), "y", n_estimators=5, max_depth=4).forest


ORDERS = {
    "a bin beyond a byte": lambda c: c["order"].update(
        packed=packed(np.full((7, len(c["levels"])), 256))
    ),
    "other bins": lambda c: c["order"].update(packed=packed(np.ones((7, len(c["levels"]))))),
    "another bin for new levels": lambda c: c["order"].update(other_bin=0),
    "more levels": lambda c: c["levels"].append("new"),
    "fewer levels": lambda c: c["levels"].pop(),
    "no order": lambda c: c.update(order=None),
}


@pytest.mark.parametrize("change", ORDERS.values(), ids=ORDERS)
def test_a_forged_order_of_levels(with_level_means, change):
    with pytest.raises(InputError, match=r"m\.forest is damaged"):
        read(with_header(written(with_level_means), lambda header: change(header["inputs"][1])))


TREES = {
    "an input out of range": lambda t: {"feature": np.where(t.feature >= 0, 5000, -1)},
    "a split that is its own child": lambda t: {"feature": np.roll(t.feature, 1)},
    "no leaves": lambda t: {"feature": np.abs(t.feature)},
    "subsets of a number": lambda t: {"feature": np.minimum(t.feature, 0)},
    "absent subsets": lambda t: {"subsets": t.subsets[:0]},
    "absent leaves": lambda t: {"leaf_sums": t.leaf_sums[1:]},
    "extra leaves": lambda t: {"leaf_sums": np.tile(t.leaf_sums, (2, 1))},
    "absent classes": lambda t: {"leaf_sums": np.tile(t.leaf_sums, 2)},
    "empty leaves": lambda t: {"leaf_sums": t.leaf_sums * 0},
    "negative counts": lambda t: {"leaf_sums": t.leaf_sums * [1, -1, 1]},
    "counts that overflow": lambda t: {
        "leaf_sums": np.tile([2**62, 2**61, 0], (len(t.leaf_sums), 1))
    },
    "counts that wrap": lambda t: {
        "leaf_sums": np.tile([1, 2**63 - 1, 2**63 - 1], (len(t.leaf_sums), 1))
    },
}


@pytest.mark.parametrize("change", TREES.values(), ids=TREES)
def test_a_forged_tree(forest, change):
    with pytest.raises(InputError, match=r"m\.forest is damaged"):
        read(with_tree(forest, change))


def test_two_inputs_of_one_name(forest):
    first, second, *others = forest.schema.inputs
    schema = replace(forest.schema, inputs=(first, replace(second, name=first.name), *others))
    with pytest.raises(InputError, match=r"m\.forest is damaged"):
        read(written(replace(forest, schema=schema)))


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 400), st.integers(1, 255)), min_size=1, max_size=3))
def test_random_damage_under_a_fresh_checksum_is_refused_or_harmless(forest, flips):
    body = bytearray(written(forest)[:-32])
    for back, bits in flips:
        body[-back] ^= bits
    try:
        loaded = read(signed(bytes(body)))
    except InputError:
        return
    found = daskforest.Forest.from_model(loaded)
    np.testing.assert_array_equal(found.predict_proba(FRAME), forest.predict_proba(FRAME))
