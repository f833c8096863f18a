"""A model file as an MLflow model: its loader, its signature and what it needs installed."""

import base64
import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import pyarrow as pa
from mlflow.entities import LoggedModel
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from daskforest.binning.schema import NumericInput
from daskforest.tracking import pyfunc
from daskforest.version import __version__

# Those that read values or compute. The wheel asks for the others.
_PINNED = ("numba", "numpy", "pandas", "pyarrow")
_TYPES = {pa.float64(): "double", pa.bool_(): "boolean", pa.int64(): "long", pa.uint64(): "long"}
_WHEEL = f"wheels/daskforest-{__version__}-py3-none-any.whl"


def save_model(model_file: Path, folder: Path, logged: LoggedModel) -> None:
    model = pyfunc._load_pyfunc(str(model_file))
    outputs = [ColSpec(_TYPES.get(field.type, "string"), field.name) for field in model.fields]
    inputs = {
        column.name: str(column.kind) if isinstance(column, NumericInput) else "category"
        for column in model.get_raw_model().schema.inputs
    }
    pinned = [f"{name}=={metadata.version(name)}" for name in _PINNED]
    pinned.append(f"mlflow=={mlflow.__version__}")  # It may be installed as mlflow-skinny.
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module=pyfunc.__name__,
        data_path=str(model_file),
        mlflow_model=Model(
            logged.artifact_location,
            logged.source_run_id,
            model_uuid=logged.model_id,
            model_id=logged.model_id,
        ),
        # With inputs in it, MLflow would refuse integers for numbers and pandas' categories for
        # text. The forest checks its own.
        signature=ModelSignature(outputs=Schema([*outputs])),
        metadata={"inputs": inputs},
        pip_requirements=[_WHEEL, f"daskforest=={__version__}", *pinned],
    )
    _write_wheel(folder / _WHEEL)


def _write_wheel(path: Path) -> None:
    """Of the code that is running, so that serving needs no index that has daskforest."""
    package, about = Path(__file__).parents[1], f"daskforest-{__version__}.dist-info"
    files = {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for file in sorted(package.rglob("*"))
        if file.is_file() and {"__pycache__", "demo"}.isdisjoint(file.relative_to(package).parts)
    }
    needs = [
        f"Requires-Dist: {requirement}" for requirement in metadata.requires("daskforest") or []
    ]
    texts = {
        "METADATA": [
            "Metadata-Version: 2.1",
            "Name: daskforest",
            f"Version: {__version__}",
            *needs,
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
    }
    files |= {f"{about}/{name}": "\n".join([*lines, ""]).encode() for name, lines in texts.items()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{about}/RECORD"] = "".join([*record, f"{about}/RECORD,,\n"]).encode()
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
