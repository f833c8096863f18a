"""What scoring adds to the shared reader: ids, filters and its own warnings."""

from tests.helpers import make_table


def test_ids_are_copied_as_written(fit, score, tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("x,big,code\n1,9007199254740993,1.10\n2,,2.50\n")
    run = fit(make_table(), features="x")
    scored, _ = score(run, path, "--id", "big", "--id", "code")
    assert (scored["big"], scored["code"]) == ([2**53 + 1, None], ["1.10", "2.50"])


def test_scoring_with_a_filter(fit, score, tmp_path):
    frame = make_table()
    frame.to_parquet(tmp_path / "t.parquet")
    run = fit(frame)
    scored, _ = score(run, tmp_path / "t.parquet", "--filters", "count = 2", "--partition-rows", 9)
    assert scored["I_y"] == run.forest.predict(frame[frame["count"] == 2]).tolist()
    assert "pass the filters" in score(run, tmp_path / "t.parquet", "--filters", "count = 9")[1]


def test_an_input_that_some_files_lack(fit, score, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "a.csv").write_text("x,count\n1,2\n")
    (tmp_path / "new" / "b.csv").write_text("x,other\n1,2\n")
    scored, shown = score(fit(make_table(), features=["x", "count"]), tmp_path / "new")
    assert len(scored["I_y"]) == 2
    assert '"count" is absent from 1 of 2 files, such as new/b.csv' in shown
