import pytest

import daskforest
from daskforest.urls import redacted, redacting


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a", "s3://***@bucket/a"),
        ("at ftp://ann:p@ss@host:21/a: gone", "at ftp://***@host:21/a: gone"),
        ("ftp://ann:two words@host/a", "ftp://***@host/a"),
        ("zip://*.csv::ftp://ann:secret@host/a.zip", "zip://*.csv::ftp://***@host/a.zip"),
        ("https://token@host/a.parquet", "https://***@host/a.parquet"),
        ("https://host/a.parquet?sig=x&y=2: gone.", "https://host/a.parquet?***: gone."),
        ("ann:secret@host:21/a.parquet changed", "***@host:21/a.parquet changed"),
    ],
)
def test_credentials_are_hidden(text, shown):
    assert redacted({"data": [text], "trees": 3}) == {"data": [shown], "trees": 3}


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/part-?.parquet",
        "s3://bucket/year=201?/month=1",
        "http://host:8080/ann@home/a",
        "abfs://container@account/a",
        "zip://a.csv::/ann@home/a.zip",
        "tcp://127.0.0.1:8786",
        "tcp://127.0.0.1:8786 is ann@home",
        "s3://bucket: denied to ann@home",
        'The column "ann@home" is text',
    ],
)
def test_other_text_stays(text):
    assert redacted(text) == text


def test_errors_hide_credentials():
    with pytest.raises(daskforest.InputError, match=r"memory://\*\*\*@absent"):
        daskforest.train("memory://ann:secret@absent/a", "y")
    with pytest.raises(daskforest.InputError, match=r"memory://\*\*\*@absent"):
        daskforest.load("memory://ann:secret@absent/a")


@pytest.mark.parametrize(("url", "kept"), [("s3://b/x", True), ("s3://me:hush@b/x", False)])
def test_a_cause_is_kept_unless_it_holds_credentials(url, kept):
    with pytest.raises(daskforest.InputError) as raised, redacting():
        raise daskforest.InputError("Cannot read.") from OSError(url)
    assert (raised.value.__cause__ is not None) == kept
