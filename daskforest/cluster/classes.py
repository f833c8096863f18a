"""Which classes and keywords may start a cluster.

Importing a module runs it, so a name is judged before the import as well as after it.
"""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from typing import Any, TypeGuard

from daskforest.cluster.signals import handlers_kept
from daskforest.config import ClusterOptions
from daskforest.errors import InputError
from daskforest.text import suggest

_EXTRAS = {"dask_jobqueue": "jobqueue", "dask_gateway": "gateway", "dask_kubernetes": "kubernetes"}
_DASK_PACKAGES = {*_EXTRAS, "dask_cloudprovider", "coiled", "distributed"}
# Dask Gateway's class has the methods of a cluster, but no base.
_BASES = {("distributed.deploy.cluster", "Cluster"), ("dask_gateway.client", "GatewayCluster")}
# Dask imports, and then calls or runs, whatever text stands under these keys.
_CODE_KEYS = re.compile(r"(\w+_)?cls|(worker|scheduler)_class|(.*\.)?preload([-_]nanny)?")
_GATEWAY_LOGINS = ("basic", "jupyterhub", "kerberos")
_REMEDY = (
    " Name one of Dask's, as dask_jobqueue.SLURMCluster, or a subclass by the module that "
    "defines it."
)
_FIXED = {"asynchronous": False, "shutdown_on_close": True, "shutdown_scheduler": True}


def checked_class(options: ClusterOptions) -> type[Any]:
    """The class that option cluster_class names, if it and its keywords are acceptable."""
    path = str(options.cluster_class)
    _check_keywords(options.cluster_options or {})
    module_name, _, name = path.rpartition(".")
    refusal = f"Option cluster_class = {path!r}"
    try:
        if sys.modules.get(module_name) is None and not _may_import(module_name, name):
            raise InputError(f"{refusal} is no Dask cluster class.{_REMEDY}")
        with handlers_kept():
            module = importlib.import_module(module_name)
    except ImportError as error:
        extra = _EXTRAS.get(package := module_name.partition(".")[0])
        absent = extra and sys.modules.get(package) is None
        remedy = f" It needs the {extra} extra: pip install 'daskforest[{extra}]'."
        raise InputError(
            f"{refusal} cannot be imported: {error}.{remedy if absent else ''}"
        ) from error
    found = getattr(module, name, None)
    if not _is_cluster(found):
        others = [other for other, value in vars(module).items() if _is_cluster(value)]
        hint = suggest(name, others) if found is None else ""
        raise InputError(f"{refusal} is no Dask cluster class.{hint or _REMEDY}")
    return found


def _is_cluster(value: object) -> TypeGuard[type[Any]]:
    bases = value.__mro__ if isinstance(value, type) else ()
    return any((base.__module__, base.__name__) in _BASES for base in bases)


def _may_import(module: str, name: str) -> bool:
    """Whether it is Dask's, or its source derives that name from a cluster. Nothing is run."""
    package, *parts = module.split(".")
    if "__main__" in parts:
        return False
    if package in _DASK_PACKAGES:
        return True
    spec = importlib.util.find_spec(package)
    for part in parts:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    if spec is None:
        raise ModuleNotFoundError(f"No module named {module!r}")
    source = getattr(spec.loader, "get_source", lambda _: None)(spec.name)
    return bool(re.search(rf"^\s*class {name}\([^)]*Cluster\b", source or "", re.MULTILINE))


def _check_keywords(keywords: Mapping[str, Any]) -> None:
    for key, value in _FIXED.items():
        if keywords.get(key, value) != value:
            raise InputError(
                f"Option cluster_options cannot set {key}, since the run starts and closes the "
                "cluster of cluster_class. For one that stays, use option scheduler."
            )
    if isinstance(login := keywords.get("auth"), str) and login not in _GATEWAY_LOGINS:
        raise InputError(f"In option cluster_options, auth is one of {', '.join(_GATEWAY_LOGINS)}.")
    for key, value in leaves(keywords):
        if isinstance(value, str) and _CODE_KEYS.fullmatch(key):
            raise InputError(
                f"Option cluster_options cannot set {key}, which names code to import and run. "
                "Set it in a subclass of your own, and name that in cluster_class."
            )


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The values within tables and lists, each with the nearest key."""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from leaves(item, str(inner))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value
