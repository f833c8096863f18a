"""Compressions and encodings, against what Python's own codecs write."""

import bz2
import gzip

import pytest

from daskforest import InputError

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WORDS = {
    "Latin": ["Größe", "São", "prix€", "Malmö"],
    "Russian": ["Местонахождение", "Екатеринбург", "Новосибирск"],
    "Japanese": ["都道府県の名前", "東京都千代田区", "ポイントカード"],
    "signs": ["$", "<=5", "(a)", "*", "%", "--", "@"],
    "beyond 16 bits": ["𠮷野家", "𠮷田", "𩸽の開き"],
}


@pytest.fixture
def saved(tmp_path):
    def saved(cells, encoding, compress=bytes):
        (tmp_path / "t.csv").write_bytes(compress("\n".join([*cells, ""]).encode(encoding)))
        return tmp_path / "t.csv"

    return saved


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("words", WORDS.values(), ids=WORDS)
def test_unicode_is_found_wherever_the_head_ends(read, saved, words, encoding):
    for shift in range(8):
        name, cells = words[0] + "x" * shift, words * 80
        assert read(saved([name, *cells], encoding)) == {name: cells}


@pytest.mark.parametrize("option", ["cp1252", "utf-16"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_mark_outranks_the_option(read, saved, encoding, option):
    for name in ("a", "ab", "abc"):
        cells = WORDS["Japanese"] * 80
        assert read(saved([name, *cells], encoding), encoding=option) == {name: cells}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("words", WORDS.values(), ids=WORDS)
def test_utf_16_is_named_without_its_byte_order(read, saved, words, encoding):
    assert read(saved(words, encoding), encoding="utf-16") == {words[0]: words[1:]}


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_joined_archives_are_read_whole_and_cut_ones_refused(read, saved, compress, encoding):
    name, *cells = WORDS["Latin"] * 200
    path = saved([name, *cells], encoding, lambda data: compress(data[:99]) + compress(data[99:]))
    assert read(path, rows=300) == {name: cells}
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=r"t\.csv cannot be read"):
        read(path)
