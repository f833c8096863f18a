"""Spark reads a folder of scores."""

import shutil

import pytest

from tests.helpers import run_python


def test_spark_passes_over_the_summary(job, tmp_path, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    if shutil.which("java") is None:
        pytest.skip("there is no java on the PATH")
    out = tmp_path / "scored"
    flags = ["--data", job.data, "--out", out, "--partition-rows", 300, "--no-prefect"]
    assert run_python("-m", "daskforest", "score", job.model, *flags).returncode == 0
    assert (out / "_summary.json").exists()
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(tmp_path / "spark"),
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
    }
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        rows = session.read.option("mergeSchema", True).parquet(str(out)).sort("key").collect()
    expected = job.expected.forest.predict_proba(job.frame)[:, 1]
    assert [row["P_yc1"] for row in rows] == list(expected)
