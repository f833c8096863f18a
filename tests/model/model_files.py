"""Model files as bytes, and changes to them that keep their checksum in order."""

import hashlib
import io
import json
import struct

from daskforest.model.storage import read_model, write_model

PREAMBLE = struct.Struct("<8sIQ")


def written(forest):
    file = io.BytesIO()
    write_model(forest, file)
    return file.getvalue()


def read(data):
    return read_model(io.BytesIO(data), "m.forest")


def signed(body):
    return body + hashlib.sha256(body).digest()


def with_header(data, change):
    magic, version, size = PREAMBLE.unpack_from(data)
    header = json.loads(data[PREAMBLE.size :][:size])
    change(header)
    text = json.dumps(header).encode()
    return signed(
        PREAMBLE.pack(magic, version, len(text)) + text + data[PREAMBLE.size + size : -32]
    )
