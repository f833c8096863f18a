"""Delta and Iceberg tables, with the commits that their Python libraries read but cannot write.

Those follow Delta's PROTOCOL.md and Iceberg's specification.
"""

import base64
import json
import struct
import uuid
import zlib
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyroaring import BitMap64

VECTORS = {"delta.enableDeletionVectors": "true"}
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def _z85(data):
    """Base85 in another alphabet."""
    return base64.b85encode(data, pad=True).translate(_TO_Z85).decode()


_TO_Z85 = bytes.maketrans(
    bytes(base64.b85encode(digit.to_bytes(4))[-1] for digit in range(85)), _Z85.encode()
)


def _bitmap(rows):
    return struct.pack("<I", 1681511377) + BitMap64(list(map(int, rows))).serialize()


def _framed(data):
    return struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))


class DeltaLog:
    def __init__(self, root):
        self.root = str(root)
        self._system, _ = fsspec.url_to_fs(self.root, use_listings_cache=False)

    def _commits(self):
        return sorted(self._system.glob(f"{self.root}/_delta_log/*.json"))

    def actions(self, kind):
        lines = (line for name in self._commits() for line in self._system.cat(name).splitlines())
        return [action[kind] for action in map(json.loads, lines) if kind in action]

    def commit(self, *actions):
        text = "\n".join(map(json.dumps, actions))
        self._system.pipe(f"{self.root}/_delta_log/{len(self._commits()):020}.json", text.encode())

    def delete(self, rows_by_file, storage="u"):
        """Deletion vectors, by the number of the add action. Those on disk share one file."""
        id, content, actions, adds = uuid.uuid4(), b"\1", [], self.actions("add")
        url = f"{self.root}/ab/deletion_vector_{id}.bin"
        for number, rows in rows_by_file.items():
            add, data = adds[number], _bitmap(rows)
            place = {"i": _z85(data), "u": f"ab{_z85(id.bytes)}"}.get(storage)
            vector = {"storageType": storage, "pathOrInlineDv": place or Path(url).as_uri()}
            vector |= {"sizeInBytes": len(data), "cardinality": len(rows)}
            if storage != "i":
                vector["offset"], content = len(content), content + _framed(data)
            gone = {key: add.get(key) for key in ("path", "dataChange", "deletionVector")}
            actions += [{"remove": gone}, {"add": add | {"deletionVector": vector}}]
        if storage != "i":
            with fsspec.open(url, "wb") as file:
                file.write(content)
        self.commit(*actions)
        return url

    def change_columns(self, change, **configuration):
        """`change` alters the schema's fields, which it is given by name."""
        metadata = self.actions("metaData")[-1]
        fields = {field["name"]: field for field in json.loads(metadata["schemaString"])["fields"]}
        change(fields)
        schema = json.dumps({"type": "struct", "fields": list(fields.values())})
        settings = metadata["configuration"] | configuration
        self.commit({"metaData": metadata | {"schemaString": schema, "configuration": settings}})

    def require(self, *features):
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
        self.commit(
            {"protocol": protocol | {"readerFeatures": features, "writerFeatures": features}}
        )


def delta_scan(root, version=None, **options):
    table = DeltaTable(root, version, **options)
    # It gives string views, which Arrow cannot filter.
    return pa.table(table.scan()).cast(pa.schema(table.schema().to_arrow()))


def catalog_settings(folder):
    return {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}


def iceberg_catalog(folder, **settings):
    catalog = load_catalog("lake", **catalog_settings(folder) | settings)
    catalog.create_namespace("sales")
    return catalog


def iceberg_files(table):
    """The data files, oldest first."""
    return [task.file for task in table.scan().plan_files()][::-1]


def add_iceberg_file(table, data, content, format=FileFormat.PARQUET, partition=None, rows=1):
    url = f"{table.location()}/data/{uuid.uuid4()}.{format.name.lower()}"
    with table.io.new_output(url).create() as stream:
        stream.write(data)
    file = DataFile.from_args(
        content=content,
        file_path=url,
        file_format=format,
        partition=partition or iceberg_files(table)[0].partition,
        record_count=rows,
        file_size_in_bytes=len(data),
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as changes, changes.update_snapshot().fast_append() as update:
        update.append_data_file(file)
    return url


def delete_positions(table, rows_by_path, puffin=False, partition=None):
    content = DataFileContent.POSITION_DELETES
    if puffin:
        return add_iceberg_file(table, _puffin(rows_by_path), content, FileFormat.PUFFIN, partition)
    paths = [path for path, rows in rows_by_path.items() for _ in rows]
    positions = pa.array([row for rows in rows_by_path.values() for row in rows], pa.int64())
    data = parquet_bytes(pa.table({"file_path": paths, "pos": positions}))
    return add_iceberg_file(table, data, content, partition=partition, rows=len(paths))


def parquet_bytes(rows):
    pq.write_table(rows, stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


def _puffin(rows_by_path):
    content, blobs = b"PFA1", []
    for path, rows in rows_by_path.items():
        data = _framed(_bitmap(rows))
        blob = {
            "type": "deletion-vector-v1",
            "fields": [],
            "snapshot-id": -1,
            "sequence-number": -1,
        }
        properties = {"referenced-data-file": path, "cardinality": str(len(rows))}
        blobs.append(blob | {"offset": len(content), "length": len(data), "properties": properties})
        content += data
    footer = json.dumps({"blobs": blobs}).encode()
    return content + b"PFA1" + footer + struct.pack("<I", len(footer)) + bytes(4) + b"PFA1"
