"""A snapshot of an Iceberg table, from its metadata file and manifests."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import PY_IO_IMPL, S3_ENDPOINT
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform

from daskforest.errors import InputError
from daskforest.place import locate
from daskforest.sources.files import File
from daskforest.sources.tables.deletes import Deletes, PositionDeletes, PuffinVectors
from daskforest.sources.tables.logs import ICEBERG_CATALOG
from daskforest.sources.tables.snapshot import (
    REQUESTS_AT_ONCE,
    DataFile,
    Snapshot,
    TableSchema,
    find_files,
    row_order,
)

_DELETES: dict[FileFormat, Callable[[File], Deletes]] = {
    FileFormat.PARQUET: PositionDeletes,
    FileFormat.PUFFIN: PuffinVectors,
}


class StoreIO(FsspecFileIO):
    """Opens the table's metadata as workers open its files, so that one set of credentials does."""

    def new_input(self, location: str) -> FsspecInputFile:
        system, _ = locate(location)
        endpoint = self.properties.get(S3_ENDPOINT, "").rstrip("/")
        on_s3 = endpoint and location.startswith(("s3://", "s3a://"))
        if on_s3 and endpoint != system.s3.meta.endpoint_url.rstrip("/"):
            raise InputError(
                f"The Iceberg catalog keeps its files at {endpoint}, but they are read through "
                "fsspec, which is set to another store. Give the driver and the workers "
                "AWS_ENDPOINT_URL and the keys, in the environment or in fsspec's configuration."
            )
        return FsspecInputFile(location, system)


def snapshot(location: str, version: str | None) -> Snapshot:
    metadata, metadata_file, io = _load(location)
    if (current := metadata.current_snapshot()) is None and version is None:
        raise InputError(f"The Iceberg table {location} has no rows.")
    if (chosen := current if version is None else metadata.snapshot_by_id(int(version))) is None:
        raise InputError(
            f"The Iceberg table {location} has no snapshot {version} (option data_version), or "
            f"it has expired. The current one is {current and current.snapshot_id}."
        )
    name = f"Snapshot {chosen.snapshot_id} of the Iceberg table {location}"
    # As in the library, a snapshot that is asked for has the columns of its time.
    own = next((s for s in metadata.schemas if s.schema_id == chosen.schema_id), metadata.schema())
    schema, warnings = metadata.schema() if version is None else own, []
    if schema.fields != own.fields:
        warnings.append(
            f"The columns of {location} changed after its last snapshot, so data_version = "
            f"{chosen.snapshot_id} would read the earlier ones. To read this very table again, "
            f"give {metadata_file} as the data."
        )
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        manifests = threads.map(lambda m: m.fetch_manifest_entry(io), chosen.manifests(io))
        entries = [entry for manifest in manifests for entry in manifest]
    if not (files := _data_files(entries, metadata, schema, name)):
        raise InputError(f"{name} has no rows.")
    columns = _schema(schema, metadata)
    return Snapshot(location, str(chosen.snapshot_id), columns, files, tuple(warnings))


def _load(location: str) -> tuple[TableMetadata, str, StoreIO]:
    if not location.startswith(ICEBERG_CATALOG):
        io = StoreIO({})
        try:
            return FromInputFile.table_metadata(io.new_input(location)), location, io
        except FileNotFoundError as error:
            raise InputError(f"{location}: no such file or folder.") from error
    catalog, _, name = location.removeprefix(ICEBERG_CATALOG).partition("/")
    if not catalog or "." not in name:
        raise InputError(
            f"{location}: write a catalog's table as iceberg://CATALOG/NAMESPACE.TABLE."
        )
    try:
        with load_catalog(catalog, **{PY_IO_IMPL: f"{__name__}.{StoreIO.__name__}"}) as opened:
            table = opened.load_table(name)
    except (NoSuchTableError, NoSuchNamespaceError) as error:
        raise InputError(f'The Iceberg catalog "{catalog}" has no table {name}.') from error
    return table.metadata, table.metadata_location, StoreIO(table.io.properties)


def _data_files(
    entries: list[ManifestEntry], metadata: TableMetadata, schema: Schema, name: str
) -> list[DataFile]:
    """The library's own plan would lose the age of each file, which orders them."""
    _check_files((entry.data_file for entry in entries), name)
    index, data = DeleteFileIndex(), []
    for entry in entries:
        if entry.data_file.content == DataFileContent.DATA:
            data.append(entry)
        else:
            index.add_delete_file(entry, entry.data_file.partition)
    found = find_files((entry.data_file.file_path for entry in entries), name)
    specs, names = metadata.specs(), {field.field_id: field.name for field in schema.fields}
    ordered = []
    for entry in data:
        file, age = entry.data_file, entry.sequence_number or 0
        keys = specs[file.spec_id].fields
        partition = [file.partition[place] for place in range(len(keys))]
        # Other transforms, such as the month of a day, are no values of a column.
        values = {
            names[key.source_id]: value
            for key, value in zip(keys, partition, strict=True)
            if isinstance(key.transform, IdentityTransform) and key.source_id in names
        }
        formats = {
            d.file_path: d.file_format for d in index.for_data_file(age, file, file.partition)
        }
        deletes = [_DELETES[formats[url]](found[url]) for url in sorted(formats)]
        path = file.file_path
        listed = DataFile(found[path], file.record_count, values, tuple(deletes), path)
        ordered.append(((file.spec_id, row_order(partition, age, path)), listed))
    return [listed for _, listed in sorted(ordered, key=lambda pair: pair[0])]


def _check_files(files: Iterable[Any], name: str) -> None:
    for file in files:
        formats = [FileFormat.PARQUET] if file.content == DataFileContent.DATA else _DELETES
        if file.content == DataFileContent.EQUALITY_DELETES:
            fault, remedy = "equality deletes", "Compact the table, as with rewrite_data_files"
        elif file.file_format not in formats:
            fault, remedy = f"{file.file_format.name} files", "Rewrite them as Parquet"
        elif file.key_metadata:
            fault, remedy = "encrypted files", "Export the table to plain Parquet"
        else:
            continue
        raise InputError(f"{name} has {fault}, which are not read: {file.file_path}. {remedy}.")


def _schema(schema: Schema, metadata: TableMetadata) -> TableSchema:
    by_id = {field.field_id: field.name for field in schema.fields}
    # The mapping is for files that were added as they were, without field ids.
    ids: dict[str, int | None] = {}
    for mapped in metadata.name_mapping() or ():
        ids = dict.fromkeys(mapped.names, mapped.field_id) | ids
    by_name = {stored: by_id[id] for stored, id in ids.items() if id in by_id}
    types = ((f.name, f.type) for f in schema_to_pyarrow(schema, include_field_ids=False))
    arrow = pa.schema((name, pa.string() if t == pa.large_string() else t) for name, t in types)
    defaults = {f.name: f.initial_default for f in schema.fields if f.initial_default is not None}
    return TableSchema(arrow, by_id, by_name, defaults=defaults)
