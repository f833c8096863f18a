"""Options that say where the work runs."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import (
    ByteSize,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
)
from pydantic.json_schema import SkipJsonSchema

from daskforest.config.base import Location, Options, Positive, Shapes
from daskforest.errors import InputError


class ClusterOptions(Options):
    """Where the work runs. These never change the forest."""

    shapes = Shapes.NOTHING

    scheduler: str | None = Field(
        default=None, description="Address of a Dask scheduler. Without it the run is local."
    )
    # These two run code and may hold secrets, so no form shows them and no dump holds them.
    cluster_class: SkipJsonSchema[str | None] = Field(
        default=None,
        exclude=True,
        description="A Dask cluster class to start for the run, as dask_jobqueue.SLURMCluster.",
    )
    cluster_options: SkipJsonSchema[dict[str, Any] | None] = Field(
        default=None,
        exclude=True,
        repr=False,
        description="Its keywords: a table in TOML, and JSON on the command line.",
    )
    workers: int | None = Field(
        default=None, ge=1, description="Worker processes of a cluster that the run starts."
    )
    threads: int | None = Field(default=None, ge=1, description="Threads of each local worker.")
    memory_limit: str | None = Field(default=None, description="Memory of each worker, as 4GB.")
    partition_rows: int | None = Field(
        default=None, ge=1, description="Rows in a partition; chosen from memory and workers."
    )
    scratch: Location | None = Field(
        default=None, description="Folder on each worker for data that does not fit in memory."
    )
    cluster_timeout: Positive = Field(
        default=120, description="Seconds to wait for a scheduler or for any worker."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        options = super().parse(values)
        keywords = options.cluster_options or {}
        if options.cluster_class and options.scheduler is not None:
            raise InputError("Options scheduler and cluster_class exclude each other: set one.")
        if keywords and not options.cluster_class:
            raise InputError("Option cluster_options needs cluster_class, whose keywords they are.")
        if options.workers and keywords.get("n_workers", options.workers) != options.workers:
            raise InputError("Option workers and n_workers in cluster_options differ: set one.")
        return options

    @field_validator("cluster_class", mode="before")
    @classmethod
    def _import_path(cls, value: Any) -> Any:
        path = f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else value
        if path is None or (isinstance(path, str) and re.fullmatch(r"(\w+\.)+\w+", path)):
            return path
        raise ValueError("should be the import path of a class, as dask_jobqueue.SLURMCluster")

    @field_validator("cluster_options", mode="before")
    @classmethod
    def _keywords(cls, value: Any) -> Any:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except json.JSONDecodeError as error:
            raise ValueError(f'should be JSON, as {{"cores": 8}} ({error})') from None

    @property
    def names_cluster(self) -> bool:
        return self.scheduler is not None or self.cluster_class is not None

    @field_validator("memory_limit", mode="before")
    @classmethod
    def _a_size(cls, value: Any) -> Any:
        try:
            return value if value is None or _bytes(value) is None else str(value)
        except ValidationError:
            raise ValueError("should be a size, as 4GB") from None

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory_limit is None else _bytes(self.memory_limit)


def _bytes(size: Any) -> int:
    return int(TypeAdapter(ByteSize).validate_python(size))


class GrowthOptions(ClusterOptions):
    """How growth is spread over the cluster. These never change the forest."""

    local_rows: int | None = Field(
        default=None,
        ge=0,
        description="Nodes of at most this many in-bag rows are finished on one worker: 65,536 "
        "to 2,097,152 if memory allows. 0 grows every level from reduced histograms.",
    )
    batch_trees: int | None = Field(
        default=None, ge=1, description="Trees grown together, and so between two checkpoints."
    )
