"""A partition's inputs, read a second time, for the few cells that reasons quote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.cluster.store import Store
from daskforest.errors import InputError
from daskforest.resident.source import Piece
from daskforest.sources.partitions import coalesced
from daskforest.sources.source import Reader
from daskforest.sources.values import as_labels, plain_array


@dataclass(frozen=True)
class Quoting:
    """Which output columns quote a row's inputs, and how those are read: in the model's order."""

    columns: Sequence[str]
    inputs: Sequence[str]
    reader: Reader

    @contextmanager
    def of(self, piece: Piece, store: Store, block_rows: int) -> Iterator["Cells"]:
        """A wide table has streams that memory cannot hold at once, so some wait on disk."""
        batches = self.reader.streams(*piece)
        *earlier, last = (coalesced((b.table for b in s), self.reader.batch_rows) for s in batches)
        with ExitStack() as files:
            streams = [files.enter_context(_on_disk(s, store, block_rows)) for s in earlier]
            yield Cells(self, [_Rows(s, piece[0].segments[0].name) for s in (*streams, last)])


@contextmanager
def _on_disk(tables: Iterable[pa.Table], store: Store, rows: int) -> Iterator[Iterator[pa.Table]]:
    """Each table is a stream of its own, since files may have different types."""
    count = 0
    with store.new_file("The inputs that reasons quote wait there.") as file:
        for table in tables:
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table, max_chunksize=rows)
            count += 1
    path = Path(file.name)
    try:
        with path.open("rb") as file:
            streams = (pa.ipc.open_stream(file) for _ in range(count))
            yield (pa.table(batch) for stream in streams for batch in stream)
    finally:
        path.unlink(missing_ok=True)


class _Rows:
    """A stream of tables, from which any number of rows can be taken."""

    def __init__(self, tables: Iterator[pa.Table], name: str) -> None:
        self._tables, self._name, self._rest = tables, name, pa.table({})

    def take(self, rows: int) -> Iterator[pa.Table]:
        while rows:
            if not len(self._rest):
                self._rest = next(self._tables, None)
                if self._rest is None:
                    raise InputError(f"{self._name} changed during the run. Run it again.")
            taken, self._rest = self._rest.slice(0, rows), self._rest.slice(rows)
            rows -= len(taken)
            yield taken


class Cells:
    """Follows the blocks of a partition, in order."""

    def __init__(self, quoting: Quoting, streams: list[_Rows]) -> None:
        self._quoting, self._streams = quoting, streams
        self._positions = {name: position for position, name in enumerate(quoting.inputs)}

    def quoted(self, names: Sequence[str], arrays: list[pa.Array]) -> list[pa.Array]:
        """The next rows' output columns, with cells in place of the positions of inputs."""
        places = [names.index(name) for name in self._quoting.columns]
        texts = self._texts(np.column_stack([arrays[at].fill_null(-1) for at in places]))
        found = dict(zip(places, texts, strict=True))
        return [found.get(at, array) for at, array in enumerate(arrays)]

    def _texts(self, wanted: Array) -> list[pa.Array]:
        """A column for each of wanted[rows, columns]."""
        by_type: defaultdict[pa.DataType, list[tuple[Array, pa.Array]]] = defaultdict(list)
        for stream in self._streams:
            start = 0
            for table in stream.take(len(wanted)):
                for cells, values in self._picked(table, wanted[start : start + len(table)]):
                    by_type[values.type].append((start * wanted.shape[1] + cells, values))
                start += len(table)
        texts, count = [pa.nulls(1, pa.large_string())], 1
        numbers = np.zeros(wanted.size, np.int64)  # of each cell's text
        for picked in by_type.values():
            cells = np.concatenate([own for own, _ in picked])
            texts.append(as_text(pa.chunked_array([values for _, values in picked])))
            numbers[cells] = count + np.arange(len(cells))
            count += len(cells)
        joined = pa.concat_arrays(texts)
        return [joined.take(column) for column in numbers.reshape(wanted.shape).T]

    def _picked(self, table: pa.Table, wanted: Array) -> Iterator[tuple[Array, pa.Array]]:
        """For each input of the table: its places in the flat `wanted`, and their values."""
        keys = wanted.ravel().astype(np.uint16)  # which NumPy sorts in linear time
        order = np.argsort(keys, kind="stable")
        positions = np.array([self._positions[name] for name in table.column_names], np.uint16)
        starts, stops = np.searchsorted(keys[order], [positions, positions + 1])
        for column in np.flatnonzero(stops > starts):
            cells = order[starts[column] : stops[column]]
            yield cells, plain_array(table.column(int(column)).take(cells // wanted.shape[1]))


def as_text(column: pa.ChunkedArray) -> pa.Array:
    """Values in the fewest digits that give them back, and null for a missing one."""
    array = plain_array(column)
    if pa.types.is_float32(array.type):  # Widened, 0.1 would be 0.10000000149011612.
        array = array.cast(pa.string()).cast(pa.float64())
    texts = array.cast(pa.large_string()) if pa.types.is_decimal(array.type) else as_labels(array)
    if pa.types.is_timestamp(array.type) and array.type.tz:
        return pc.replace_substring_regex(texts, "$", "Z", max_replacements=1)
    return texts
