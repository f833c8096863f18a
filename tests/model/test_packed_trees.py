"""A model that is too large for memory lies in a temporary file, which forked children share."""

import multiprocessing

import pytest

import daskforest
from tests.helpers import make_table


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_read_a_loaded_model_at_once(tmp_path, monkeypatch):
    frame = make_table()
    run = daskforest.train(frame, "y", n_estimators=20, out=tmp_path)
    expected = run.forest.predict_proba(frame)
    monkeypatch.setattr("daskforest.model.packed_trees._MEMORY_BYTES", 0)
    monkeypatch.setattr("daskforest.model.ready_trees._KEPT_BYTES", 0)
    loaded, context = daskforest.load(tmp_path), multiprocessing.get_context("fork")
    together = context.Barrier(4)

    def predict():
        together.wait(60)
        for _ in range(10):
            assert (loaded.predict_proba(frame) == expected).all()

    children = [context.Process(target=predict, daemon=True) for _ in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 4
