"""Dask's own TLS settings apply to option scheduler."""

from contextlib import closing

import dask.config
import pytest
from distributed import Security

import daskforest
from daskforest.errors import RunError
from tests.rig import Cluster


def settings(path, security):
    path.with_suffix(".crt").write_text(security.tls_ca_file)
    path.with_suffix(".key").write_text(security.tls_client_key)
    files = {"ca-file": ".crt", "client.cert": ".crt", "client.key": ".key"}
    return dask.config.set(
        {f"distributed.comm.tls.{name}": str(path.with_suffix(end)) for name, end in files.items()}
    )


def test_a_cluster_that_requires_tls(job, tmp_path):
    security = Security.temporary()
    with closing(Cluster(tmp_path, security=security)) as cluster:
        assert all(address.startswith("tls://") for address in [cluster.address, *cluster.add(2)])
        with settings(tmp_path / "ours", security):
            job.check_run(job.train(cluster, batch_trees=1))
        assert all("finish_nodes" in cluster.functions_run(name) for name in cluster.living)
        with pytest.raises(daskforest.InputError, match=r"distributed\.comm\.tls\.ca-file"):
            job.train(cluster)
        with (
            settings(tmp_path / "other", Security.temporary()),
            pytest.raises(RunError, match=r"Cannot reach.*certificate"),
        ):
            job.train(cluster, cluster_timeout=5)
