"""Tables on an S3 server that listens on the loopback address."""

import fsspec
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from daskforest.errors import InputError
from tests.lakehouse import (
    VECTORS,
    DeltaLog,
    delete_positions,
    delta_scan,
    iceberg_catalog,
    iceberg_files,
)
from tests.s3_server import bucket, s3, settings  # noqa: F401

TEXT = ["a/b c", "50%25=é", "x:y?#[1]"]


@pytest.fixture
def rows(numbered):
    return numbered(0, 60).append_column("text", pa.array(TEXT * 20))


@pytest.fixture
def store(settings, bucket):  # noqa: F811
    """Its URL, endpoint, key and secret."""
    names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    return bucket, *map(settings.get, names)


@pytest.mark.filterwarnings(
    "ignore:.*nearly every row has a value", "ignore:.*no better than the baseline"
)
def test_delta(store, rows, same, read, fit, monkeypatch):
    url, endpoint, key, secret = store
    options = {"endpoint": endpoint, "access_key_id": key, "secret_access_key": secret}
    options |= {"region": "us-east-1", "allow_http": "true"}
    write_deltalake(
        url := f"{url}/t", rows, partition_by="text", configuration=VECTORS, storage_options=options
    )
    vector = DeltaLog(url).delete({0: [1, 2], 2: [19]})
    found = same(url, scan := delta_scan(url, storage_options=options))
    assert len(scan) == 57
    assert fit(url, "a").forest.fingerprint == fit(pa.table(found), "a").forest.fingerprint
    # The library's own client knows nothing of fsspec's settings, so it must be told.
    with monkeypatch.context() as patch:
        own = {"key": "another-key", "secret": secret, "endpoint_url": endpoint}
        patch.setitem(fsspec.config.conf, "s3", own)
        patch.setenv("AWS_ENDPOINT_URL", f"{endpoint}/another")
        patch.setenv("AWS_ENDPOINT_URL_S3", f"{endpoint}/another")
        same(url, rows, version="0")
    fsspec.filesystem("s3").rm_file(vector)
    with pytest.raises(InputError, match=f"lost 1 of its files, such as {vector}"):
        read(url)


def test_iceberg(store, rows, same, read, tmp_path, monkeypatch):
    url, endpoint, key, secret = store
    own = {"s3.endpoint": endpoint, "s3.access-key-id": key, "s3.secret-access-key": secret}
    own |= {"s3.region": "us-east-1", "warehouse": url}
    with iceberg_catalog(tmp_path, **own) as catalog:
        table = catalog.create_table("sales.rows", rows.schema)
        table.update_spec().add_identity("text").commit()
        table.append(rows)
        delete_positions(table, {iceberg_files(table)[0].file_path: [1, 2]})
    own = dict(catalog.properties)
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", {"catalog": {"lake": own}})
    for location in (table.metadata_location, "iceberg://lake/sales.rows"):
        assert len(same(location, table.scan().to_arrow())["n"]) == 58
    own["s3.endpoint"] = f"{endpoint}/another"
    with pytest.raises(InputError, match=r"keeps its files at .*/another.*AWS_ENDPOINT_URL"):
        read("iceberg://lake/sales.rows")
