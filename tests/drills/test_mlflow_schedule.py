"""`daskforest serve` with an MLflow server that is away for a night."""

from contextlib import suppress
from pathlib import Path

import httpx

from daskforest.flows.server import local_server
from tests.flows.prefect_api import Api, command, until
from tests.helpers import make_table
from tests.tracking.servers import PASSWORD, front_of, tracking_server


def test_the_champion_follows_latest_through_an_outage_and_an_edit(scheduler, tmp_path):
    data, latest, config = tmp_path / "data.parquet", tmp_path / "out/latest", tmp_path / "a.toml"
    make_table(300).to_parquet(data)
    with local_server() as url, tracking_server(tmp_path) as server, front_of(server) as front:

        def champion():
            alias = f"{server}/api/2.0/mlflow/registered-models/alias?name=m&alias=champion"
            with suppress(KeyError):
                tags = httpx.get(alias, trust_env=False, timeout=60).json()["model_version"]["tags"]
                return Path({tag["key"]: tag["value"] for tag in tags}["daskforest.folder"]).name

        config.write_text(
            f'data = "data.parquet"\ntarget = "y"\nout = "out"\nn_estimators = 4\n'
            f'mlflow = "http://127.0.0.1:{front.server_port}"\nmlflow_model = "m"\n'
        )
        api = Api(url)
        settings = {"MLFLOW_TRACKING_USERNAME": "ann", "MLFLOW_TRACKING_PASSWORD": PASSWORD}
        settings |= {"PREFECT_API_URL": url, "MLFLOW_HTTP_REQUEST_TIMEOUT": "100"}
        with command(
            tmp_path / "log", "serve", config, "--scheduler", scheduler, **settings
        ) as serve:
            serve.said("Prefect UI")
            training = api.deployment("retrain", "a")
            run = api.ended(api.start(training))
            first = latest.read_text().strip()
            assert (run["state_name"], champion()) == ("Completed", first)
            until(lambda: api.tasks(run)[-2:] == ["promote", "mlflow"], "the last task")

            front.fails_at = "/"
            make_table(400).to_parquet(data)
            run = api.ended(api.start(training))
            second = latest.read_text().strip()
            assert (run["state_name"], champion()) == ("Completed", first)
            until(lambda: "Logging to MLflow at" in api.log(run), "the warning")
            serve.said("Warning: Logging to MLflow")  # Its own look at `latest` fails too.

            front.fails_at = None
            run = api.ended(api.start(training))
            assert (run["state_name"], champion()) == ("Unchanged", second)

            latest.write_text(first)
            until(lambda: champion() == first, "the alias to go back")
            assert serve.interrupt() == 0
        assert PASSWORD not in f"{serve.output}{training}{run}"
