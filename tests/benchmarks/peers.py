"""One peer on one workload, in a process of its own: python -m tests.benchmarks.peers.

Each grows trees of depth 20 with leaves of 1, round(√p) inputs a node and about 63% of the rows in
a bag, on all cores. The clock covers reading the Parquet and fitting: not imports, nor a JVM's
start. A function readies its peer and returns `fit`, which returns `predict`.
"""

import atexit
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.benchmarks.measure import quality

CORES = os.cpu_count()
# LightGBM looks through all leaves for each split, so trees of full size would take it minutes.
LIGHTGBM_MOST_LEAVES = 16_384


def tried(columns):
    return round((len(columns) - 1) ** 0.5)


class Matrix:
    """For peers that take only numbers: categories as codes, missing values below all."""

    def __init__(self, frame):
        text = frame.select_dtypes(exclude="number")
        self.levels = {name: sorted(column.dropna().unique()) for name, column in text.items()}

    def __call__(self, frame):
        codes = {
            name: pd.Categorical(frame[name], known).codes for name, known in self.levels.items()
        }
        frame = frame.drop(columns="y").assign(**codes)
        return (frame.fillna(-1e6) if codes else frame).to_numpy(np.float32)


def _like_sklearn(module, trees, regression):
    def fit(path):
        frame = pd.read_parquet(path)
        matrix = Matrix(frame)
        kind = module.RandomForestRegressor if regression else module.RandomForestClassifier
        model = kind(
            trees, max_depth=20, max_features=tried(frame.columns), n_jobs=-1, random_state=0
        )
        model.fit(matrix(frame), frame["y"].to_numpy())
        predict = model.predict if regression else model.predict_proba
        return lambda test: predict(matrix(pd.read_parquet(test)))

    return fit


def onedal(trees, regression):
    from sklearnex import ensemble

    return _like_sklearn(ensemble, trees, regression)


def sklearn(trees, regression):
    from sklearn import ensemble

    return _like_sklearn(ensemble, trees, regression)


def halving(trees, regression):
    """scikit-learn, after its own search among the options that `tune` searches."""
    from sklearn import ensemble, model_selection
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401

    space = {
        "max_features": ["sqrt", 0.1, 0.3, 0.6, 1.0],
        "min_samples_leaf": [1, 2, 3, 5, 8, 20],
        "max_depth": [None, 20, 12],
        "max_samples": [0.4, 0.7, None],
    } | ({} if regression else {"criterion": ["gini", "entropy"]})

    def fit(path):
        frame = pd.read_parquet(path)
        matrix = Matrix(frame)
        kind = ensemble.RandomForestRegressor if regression else ensemble.RandomForestClassifier
        folds = model_selection.KFold if regression else model_selection.StratifiedKFold
        search = model_selection.HalvingRandomSearchCV(
            kind(random_state=0),
            space,
            n_candidates=27,
            resource="n_estimators",
            min_resources=trees // 9,
            max_resources=trees,
            cv=folds(3, shuffle=True, random_state=0),
            scoring="neg_mean_squared_error" if regression else "neg_brier_score",
            refit=False,
            return_train_score=False,
            n_jobs=-1,
            random_state=0,
        ).fit(rows := matrix(frame), frame["y"].to_numpy())
        model = kind(**search.best_params_ | {"n_estimators": trees}, n_jobs=-1, random_state=0)
        model.fit(rows, frame["y"].to_numpy())
        predict = model.predict if regression else model.predict_proba
        return lambda test: predict(matrix(pd.read_parquet(test)))

    return fit


def aoclda(trees, regression):
    """AMD's forest, which only classifies."""
    from aoclda.decision_forest import decision_forest

    def fit(path):
        frame = pd.read_parquet(path)
        matrix = Matrix(frame)
        model = decision_forest(
            n_trees=trees,
            max_depth=20,
            features_selection="custom",
            max_features=tried(frame.columns),
            histogram=True,
            seed=0,
        )
        model.fit(np.asfortranarray(matrix(frame)), frame["y"].to_numpy())
        return lambda test: model.predict_proba(np.asfortranarray(matrix(pd.read_parquet(test))))

    return fit


def _share_tried(columns):
    """For peers that take a share of the inputs, and round it down."""
    return (tried(columns) + 0.01) / (len(columns) - 1)


def lightgbm(trees, regression):
    """LightGBM's random forest. With over two classes it grows that many trees for each."""
    import lightgbm

    def fit(path):
        frame = pd.read_parquet(path)
        matrix = Matrix(frame)
        kind = lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier
        model = kind(
            boosting_type="rf",
            n_estimators=trees,
            max_depth=20,
            num_leaves=LIGHTGBM_MOST_LEAVES,
            histogram_pool_size=1024,  # MB, or it would keep a histogram for every leaf
            min_child_samples=1,
            subsample=0.632,
            subsample_freq=1,
            feature_fraction_bynode=_share_tried(frame.columns),
            n_jobs=CORES,
            random_state=0,
            verbose=-1,
        )
        model.fit(matrix(frame), frame["y"])
        predict = model.predict if regression else model.predict_proba
        return lambda test: predict(matrix(pd.read_parquet(test)))

    return fit


def xgboost(trees, regression):
    """A forest is one round of boosting, whose trees are grown side by side."""
    import xgboost

    def fit(path):
        frame = pd.read_parquet(path)
        matrix = Matrix(frame)
        kind = xgboost.XGBRegressor if regression else xgboost.XGBClassifier
        model = kind(
            n_estimators=1,
            num_parallel_tree=trees,
            learning_rate=1,
            reg_lambda=1e-5,
            max_depth=20,
            subsample=0.632,
            colsample_bynode=_share_tried(frame.columns),
            min_child_weight=0,
        )
        model.fit(matrix(frame), frame["y"])
        predict = model.predict if regression else model.predict_proba
        return lambda test: predict(matrix(pd.read_parquet(test)))

    return fit


def ydf(trees, regression):
    import ydf

    ydf.verbose(0)

    def fit(path):
        frame = pd.read_parquet(path)
        model = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
            num_trees=trees,
            max_depth=21,  # Its root has depth 1.
            min_examples=1,
            num_candidate_attributes=tried(frame.columns),
            winner_take_all=False,
            compute_oob_performances=False,
            discretize_numerical_columns=True,
            num_threads=CORES,
        ).train(frame)
        if regression:
            return lambda test: model.predict(pd.read_parquet(test))
        order = np.argsort([int(label) for label in model.label_classes()])

        def predict(test):
            scores = model.predict(pd.read_parquet(test))
            return (np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores)[:, order]

        return predict

    return fit


def spark(trees, regression):
    from pyspark.ml.classification import RandomForestClassifier
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql import SparkSession

    settings = {"spark.driver.memory": "12g", "spark.ui.enabled": "false"}
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()

    def read(path):
        frame = session.read.parquet(path)
        inputs = [name for name in frame.columns if name != "y"]
        return VectorAssembler(inputCols=inputs, outputCol="features").transform(frame)

    def fit(path):
        frame = read(path)
        model = RandomForestClassifier(
            labelCol="y",
            numTrees=trees,
            maxDepth=20,
            featureSubsetStrategy=str(tried(frame.columns[1:])),
            cacheNodeIds=True,
            maxMemoryInMB=1024,
        ).fit(frame.select("features", "y").repartition(CORES))

        def predict(test):
            scored = model.transform(read(test)).select(vector_to_array("probability"))
            return np.array([row[0] for row in scored.collect()])

        return predict

    return fit


def h2o(trees, regression):
    import h2o
    from h2o.estimators import H2ORandomForestEstimator

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder = tempfile.TemporaryDirectory()
    # Without a list of members it multicasts.
    members = Path(folder.name, "members")
    members.write_text(f"127.0.0.1:{port}\n")
    jar = Path(h2o.__file__).parent / "backend" / "bin" / "h2o.jar"
    where = ["-ip", "127.0.0.1", "-web_ip", "127.0.0.1", "-port", str(port), "-flatfile", members]
    server = subprocess.Popen(
        ["java", "-Xmx12g", "-jar", jar, *where, "-ice_root", folder.name],
        stdout=subprocess.DEVNULL,
    )
    atexit.register(lambda: (server.kill(), server.wait(), folder.cleanup()))
    for _ in range(60):
        try:
            h2o.connect(url=f"http://127.0.0.1:{port}", verbose=False)
            break
        except h2o.exceptions.H2OConnectionError:
            time.sleep(1)
    h2o.no_progress()

    def fit(path):
        frame = h2o.import_file(path)
        frame["y"] = frame["y"].asfactor()
        model = H2ORandomForestEstimator(
            ntrees=trees, max_depth=20, min_rows=1, mtries=tried(frame.columns), seed=0
        )
        model.train(y="y", training_frame=frame)
        return lambda test: model.predict(h2o.import_file(test)).as_data_frame().to_numpy()[:, 1:]

    return fit


def main(peer, trees, metric, train, test, *to_score):
    fit = globals()[peer](int(trees), metric == "rmse")
    start = time.perf_counter()
    predict = fit(train)
    result = {"seconds": time.perf_counter() - start}
    result["quality"] = quality(metric, pd.read_parquet(test)["y"].to_numpy(), predict(test))
    for path in to_score:
        start = time.perf_counter()
        predict(path)
        result.setdefault("scoring_seconds", []).append(time.perf_counter() - start)
    print(f"\nRESULT {json.dumps(result)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
