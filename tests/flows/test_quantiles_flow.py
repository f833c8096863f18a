import pandas as pd

from tests.flows.prefect_api import configured
from tests.prediction.noisy_numbers import ENDS, table, train


def test_a_flow_scores_the_same_quantiles(api, cli, scheduler, tmp_path):
    forest, new = train(table(1000), n_estimators=5, out=tmp_path / "run").forest, table(50, 1)
    new.to_parquet(tmp_path / "new.parquet")
    places = "--data", tmp_path / "new.parquet", "--out", tmp_path / "scored"
    with configured(api.url):
        done = cli(
            "score", tmp_path / "run", *places, "--scheduler", scheduler, "--quantiles", "0.05,0.95"
        )
    assert done.status == 0, done.err
    run = api.last_started()
    assert run["parameters"]["options"]["quantiles"] == ENDS
    scored = pd.read_parquet(tmp_path / "scored")[["Q_y0.05", "Q_y0.95"]]
    assert (scored.to_numpy() == forest.predict_quantiles(new, ENDS)).all()
