"""`daskforest compile`: every kernel, for processors that the machine does not have."""

import ast
import os
import sys
from pathlib import Path

import numba
import pytest

import daskforest.kernels
from daskforest.errors import RunError
from daskforest.jobs.compile import compile_for
from daskforest.kernels.numba import cache, processor
from daskforest.kernels.numba.processor import FAMILIES, Processor, families_of
from tests.helpers import run_python

# What users do afterwards, none of which may need a kernel for other types.
SCRIPT = """
import pandas
from daskforest.jobs.compile import use_every_kernel, used_signatures
from tests.kernels.forests import CASES, ROWS, train
use_every_kernel()
before = used_signatures()
print(sorted({name for _, name, _ in before}))
rows = pandas.read_parquet(ROWS)
for options in list(CASES.values())[::7]:
    forest = train(**options, holdout=0.2, extra_importance=["permutation", "rba"]).forest
    for some in (rows, rows[:2], rows[:1].to_dict("records")):
        forest.predict(some)
    forest.explain(rows[:3])
print([str(signature) for signature in used_signatures() if signature not in before])
"""


def declared_kernels():
    files = Path(daskforest.kernels.__file__).parent.rglob("*.py")
    return {
        node.name
        for file in files
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if "kernel" in map(ast.unparse, getattr(node, "decorator_list", ()))
    }


def test_every_kernel_is_compiled_for_all_the_types_that_it_gets():
    """If this fails for a new kernel, use it in `use_every_kernel`."""
    done = run_python("-c", SCRIPT)
    assert done.returncode == 0, done.stderr
    used, later = map(ast.literal_eval, done.stdout.splitlines())
    needing_avx2 = set() if "avx2" in processor.FEATURES else {"_find_most_leaves"}
    assert set(used) == declared_kernels() - needing_avx2
    assert later == []


@pytest.mark.skipif(len(processor.ACCEPTED) < 2, reason="this processor is of no family")
def test_a_read_only_image_from_another_processor_compiles_nothing(tmp_path, monkeypatch):
    source = "from daskforest.kernels.numba.jit import kernel\n@kernel\ndef halve(x): return x / 2"
    (tmp_path / "halving.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "image"))
    compile_for(processor.ACCEPTED[1], [("halving", "halve", (numba.int64,))])
    script = """
import tempfile, numba.core.event
from unittest import mock
from halving import halve
tempfile.TemporaryFile = mock.Mock(side_effect=PermissionError)
with numba.core.event.install_recorder("numba:compile") as compilations:
    print(halve(5), len(compilations.buffer))
"""
    done = run_python("-c", script)
    assert done.stdout == "2.5 0\n", done.stderr


@pytest.mark.skipif(len(FAMILIES) < 3, reason="these are the families of x86")
def test_a_processor_takes_only_code_that_it_can_run_and_whose_buffers_are_its_own():
    avx2, avx512, vbmi = FAMILIES
    for family in FAMILIES:
        assert families_of(Processor("newer", f"{family.features},+sha,-amx-tile")) == [family]
    assert families_of(Processor("older", avx2.features.replace("+bmi2", "-bmi2"))) == []
    assert families_of(Processor("masked", vbmi.features.replace("+avx512vl", "-avx512vl"))) == []
    assert avx2.enabled < avx512.enabled < vbmi.enabled


def test_a_failure_for_another_processor_is_an_error():
    with pytest.raises(RunError, match=r"could not be compiled for .*No module named 'nowhere'"):
        compile_for(FAMILIES[0], [("nowhere", "nothing", ())])


def test_the_command_says_where_the_kernels_are(cli):
    done = cli("compile", "--no-portable")
    assert (done.status, done.out) == (0, f"The kernels are in {cache.writable_folder()}\n")


def test_the_command_needs_a_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "file" / "cache"])
    done = cli("compile")
    assert done.status == 2
    assert "No folder can keep the kernels" in done.err
