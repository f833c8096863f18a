"""The result of training, and the files that it is saved as."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from daskforest.errors import InputError
from daskforest.model.storage import write_forest
from daskforest.prediction.forest import Forest
from daskforest.report.page import in_frame, render_page
from daskforest.runs.folder import MODEL, SUMMARY, RunFolder, Writer
from daskforest.runs.reading import open_in_run

IMPORTANCE = "importance.csv"
FIT_STATISTICS = "fit_statistics.csv"
_TYPES = dict.fromkeys(["NRules", "NTrees", "NLeaves"], "int64")
# A spreadsheet takes a cell that starts with one of these for a formula. A leading ' stops that,
# and is itself escaped so that the name can be read back.
_FORMULA = r"^(?=['\t\r\n]|\s*[=+\-@＝＋－＠])"


class Spool:
    """A Parquet file that may be larger than memory, and has no home yet."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        tables = iter(tables)
        first = next(tables)
        with pq.ParquetWriter(self._file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)

    def rewound(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A trained forest with its report. docs/outputs.md describes the tables and the summary."""

    forest: Forest
    importance: pd.DataFrame
    fit_statistics: pd.DataFrame
    tree_importance: pd.DataFrame
    summary: dict[str, Any]
    _oob: Spool | None = field(default=None)

    @property
    def oob_predictions(self) -> pd.DataFrame | None:
        """Each used row's out-of-bag prediction, if the option of that name was set."""
        return self._oob and pd.read_parquet(self._oob.rewound())

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the run folder."""
        with RunFolder(out, overwrite).claimed() as folder:
            folder.write(run_files(self))

    def __repr__(self) -> str:
        return f"<Run of {self.forest!r}>"

    def _repr_html_(self) -> str:
        return in_frame(_page(self))


def _page(run: Run) -> bytes:
    tables = run.importance, run.fit_statistics, run.tree_importance
    return render_page(run.forest.schema, run.summary, *tables)


def run_files(run: Run) -> dict[str, Writer]:
    summary = json.dumps(run.summary, indent=1, ensure_ascii=False)
    files: dict[str, Writer] = {
        MODEL: partial(write_forest, run.forest),
        IMPORTANCE: partial(_write_csv, run.importance),
        FIT_STATISTICS: partial(_write_csv, run.fit_statistics),
        "tree_importance.parquet": partial(run.tree_importance.to_parquet, index=False),
        "report.html": lambda file: file.write(_page(run)),
        SUMMARY: lambda file: file.write(summary.encode()),
    }
    if (spool := run._oob) is not None:
        files["oob_predictions.parquet"] = lambda file: shutil.copyfileobj(spool.rewound(), file)
    return files


def _write_csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    if "Variable" in table:
        names = table["Variable"].astype(object).str.replace(_FORMULA, "'", regex=True)
        table = table.assign(Variable=names)
    file.write(table.to_csv(index=False, lineterminator="\r\n").encode())


def read_table(run: str | os.PathLike[str], name: str) -> pd.DataFrame:
    """A CSV table of a run folder, as it was before it was written."""
    with open_in_run(run, name) as file:
        try:
            # As text, since an input may be called NA and older pandas rounds numbers badly.
            table = pd.read_csv(file, dtype=str, keep_default_na=False, na_values="")
            table = table.astype(
                {key: _TYPES.get(key, float) for key in table if key != "Variable"}
            )
        except ValueError as error:
            raise InputError(f"{file.name} is damaged: {error}.") from None
    if "Variable" in table:
        table["Variable"] = table["Variable"].fillna("").str.removeprefix("'")
    return table
