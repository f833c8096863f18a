"""The counts of a round: their bytes against plain arithmetic, and their ways between threads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.cluster.pool import Pool
from daskforest.growth.count_format import CountFormat, RoundLimit
from daskforest.growth.rounds import Round
from daskforest.kernels.rounds.counts import SLACK, Parts, sum_counts
from daskforest.stages import grow
from tests.helpers import CLASSIC, assert_best_splits, make_sparse_table, make_table, train_both

TRIED, WIDTH = 2, 3


def packed(cells):
    """cells[candidate, bin, lane] as the docstring of kernels.rounds.counts describes them."""
    data = b""
    for line in cells.tolist():
        data += sum(1 << value for value, cell in enumerate(line) if cell[0]).to_bytes(32, "little")
        for lane in range(WIDTH):
            sums = [cell[lane] for cell in line if cell[0]]
            bits = max((max(value, ~value).bit_length() + 1 for value in sums if value), default=0)
            size = -(-bits // 8)
            data += bytes([size])
            data += b"".join(value.to_bytes(size, "little", signed=True) for value in sums)
    return data


def summed(parts):
    data = np.frombuffer(b"".join(parts) + bytes(SLACK), np.uint8).copy()
    ends = np.cumsum([0, *map(len, parts)])
    joined = Parts(data, np.stack([ends[:-1], ends[1:]], axis=1), np.zeros(1, bool))
    cells, out = np.empty(TRIED * 256 * WIDTH, np.int64), np.empty(20_000, np.uint8)
    sum_counts(joined, TRIED, WIDTH, cells, out, starts := np.zeros(2, np.int64))
    return out[: starts[1]].tobytes()


@pytest.mark.parametrize("bits", range(7, 64, 8))
def test_sums_at_the_limits_of_each_size(bits):
    for total in (2**bits - 1, -(2**bits), min(2**bits, 2**63 - 1), max(-(2**bits) - 1, -(2**63))):
        parts = np.zeros((3, TRIED, 256, WIDTH), np.int64)  # The last part has no rows.
        parts[0, 0, 255] = 1, total // 2, 0
        parts[1, 0, 255] = 1, total - total // 2, 0
        parts[0, 1, 0], parts[1, 1, 64] = (2**bits - 1, -1, 1), (1, 0, 1)
        assert summed([packed(part) for part in parts]) == packed(parts.sum(axis=0))


@pytest.mark.parametrize("occupied", [0.01, 0.5, 1])
def test_sums_of_random_histograms(occupied):
    random = np.random.default_rng(0)
    parts = random.integers(-(2**40), 2**40, (4, TRIED, 256, WIDTH))
    parts[..., 0], parts[..., 2] = np.abs(parts[..., 0]) + 1, parts[..., 2] % 50
    parts *= random.random((4, TRIED, 256, 1)) < occupied
    assert summed([packed(part) for part in parts]) == packed(parts.sum(axis=0))


def test_a_cell_with_more_draws_than_a_pair_holds():
    frame = pd.DataFrame({"x": [0, 1], "y": [0, 1]}).loc[np.repeat([0, 1], [2**18, 9])]
    options = {"n_estimators": 1, "bootstrap": True, "threads": 1}
    runs = [daskforest.train(frame, "y", local_rows=rows, **options) for rows in (0, 2**19)]
    (counted,), (local,) = (run.forest.trees.decoded() for run in runs)
    assert counted.leaf_sums.tolist() == local.leaf_sums.tolist()
    assert counted.leaf_sums[0, 0] == pytest.approx(2**18, rel=0.01)


@pytest.mark.parametrize("rows", [2**15 - 1, 2**15, 2**16 - 1, 2**16, 2**16 + 1, 2**17])
def test_a_cell_with_more_rows_than_a_pair_holds(rows):
    frame = pd.DataFrame({"x": [0, 1, 1], "y": [0, 1, 0]}).loc[np.repeat([0, 1, 2], [rows, 9, 2])]
    options = {"n_estimators": 1, "max_samples": 1.0, "threads": 1, "local_rows": 0}
    (tree,) = daskforest.train(frame, "y", **options).forest.trees.decoded()
    assert tree.leaf_sums.tolist() == [[rows, 0], [11, 9]]


def weighted(classes):
    weights = np.random.default_rng(0).choice([0.25, 1, 3], 500)
    return make_table(500, classes).assign(w=weights), {"weight": "w"}


TABLES = {
    "two classes": lambda: (make_table(500), {"bootstrap": True}),
    "a class in two bytes": lambda: (make_table(200, 20)[["x", "count", "y"]], {}),
    "numbers": lambda: (make_table(500, 0), {}),
    "weighted classes": lambda: weighted(3),
    "weighted numbers": lambda: weighted(0),
    "constant inputs": lambda: (make_sparse_table(500, 3), {"max_features": 3}),
}


@pytest.mark.filterwarnings("ignore:.*constant or empty", "ignore:.*no better than the baseline")
@pytest.mark.parametrize("table", TABLES)
def test_every_way_of_summing_gives_the_best_splits(table, monkeypatch):
    frame, options = TABLES[table]()
    options |= {"n_estimators": 2, "max_depth": 5}
    run, expected = train_both(frame, local_rows=0, **options)
    assert_best_splits(run, expected)

    def fingerprint():
        layout = {"local_rows": 0, "threads": 5, "partition_rows": 37, "task": expected.task}
        return daskforest.train(frame, "y", **CLASSIC | layout | options).forest.fingerprint

    exchanges, exchange = [], Pool.map_exchange
    monkeypatch.setattr(Pool, "map_exchange", lambda *a: exchanges.append(a) or exchange(*a))
    monkeypatch.setattr(CountFormat, "listed", lambda _, rows: rows % 2 == 0)
    monkeypatch.setattr("daskforest.growth.rounds._JOINED_BYTES", 500)
    monkeypatch.setattr(grow, "_TASK_BYTES", 1)
    assert fingerprint() == run.forest.fingerprint
    assert exchanges
    exchanges.clear()
    monkeypatch.setattr(RoundLimit, "can_exchange", lambda *_: False)
    assert fingerprint() == run.forest.fingerprint
    assert not exchanges


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_counts_are_bounded_by_the_rows_and_by_the_plan(classes, monkeypatch):
    forms, count = set(), Round.count

    def checked(work, blocks):
        counts, form, rows = count(work, blocks), work.form, work.batch.rows
        forms.update(form.listed(rows))
        assert (np.diff(counts.starts) <= form.sent_bytes(rows)).all()
        assert (np.diff(counts.starts) <= rows * form.record.size).all()
        return counts

    monkeypatch.setattr(Round, "count", checked)
    frame = make_table(20_000, classes)
    daskforest.train(frame, "y", n_estimators=1, max_depth=8, local_rows=0, threads=1)
    assert forms == {True, False}


def test_a_list_that_outgrows_its_room_is_an_error(monkeypatch):
    count = Round.count

    def with_fewer_rows(work, blocks):
        return count(replace(work, batch=replace(work.batch, rows=work.batch.rows // 3)), blocks)

    monkeypatch.setattr(Round, "count", with_fewer_rows)
    with pytest.raises(daskforest.InputError, match="a node has gained rows"):
        daskforest.train(make_table(), "y", n_estimators=1, local_rows=0, threads=1)
