"""Files on a web server, whose folders are pages of links, and which may serve no ranges."""

import html
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit, urlunsplit

_LINK = re.compile(r"""<a\s(?:[^>]*\s)?href=(["'])(.*?)\1""", re.IGNORECASE)


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def search(system: Any, location: str) -> tuple[str, dict[str, Any], bool]:
    """The folder from which names count, the files below it, and whether the location is a file.

    Their names are unescaped, and each file's URL is the "name" among its details.
    """
    parts = urlsplit(location)
    url = urlunsplit((*parts[:2], parts.path or "/", "", ""))
    if (magic := re.search(r"[*[]", parts.path)) and not system.exists(location):
        start = parts.path.rindex("/", 0, magic.start())
        root = urlunsplit((*parts[:2], parts.path[:start], "", ""))
        patterns = unquote(parts.path[start:].strip("/")).split("/")
    elif _is_index(details := _details(system, location)):
        root, patterns = url.rstrip("/"), []
    else:
        root, _, name = url.rpartition("/")
        return root, {f"{root}/{unquote(name)}": details}, True
    found = {
        root + unquote(match.removeprefix(root)): _details(system, match)
        for match in _matches(system, root, patterns)
    }
    return root, found, False


def _details(system: Any, url: str) -> dict[str, Any]:
    try:
        return dict(system.info(url))
    except FileNotFoundError as error:  # fsspec says so of a refusal or a dead server too.
        raise OSError(str(error.__cause__ or error)) from error


def _is_index(details: dict[str, Any]) -> bool:
    """Servers redirect to a folder's name with a slash."""
    return details.get("mimetype") == "text/html" and urlsplit(details["url"]).path.endswith("/")


def _matches(system: Any, folder: str, patterns: list[str]) -> Iterator[str]:
    """The URLs of the files that match, or are in folders that do. Each level has a pattern."""
    pattern, *rest = patterns or ["*"]
    if pattern == "**":
        yield from _matches(system, folder, rest)
    for name, is_folder in _entries(system, folder):
        if fnmatchcase(unquote(name), pattern):
            if is_folder:
                below = patterns if pattern == "**" else rest
                yield from _matches(system, f"{folder}/{name}", below)
            elif not rest:
                yield f"{folder}/{name}"


def _entries(system: Any, folder: str) -> set[tuple[str, bool]]:
    """fsspec's listing has an index's sorting links too, and lacks names that start with http."""
    page, here = system.cat_file(f"{folder}/").decode(errors="replace"), urlsplit(folder)
    entries = set()
    for _, target in _LINK.findall(page):
        link = urlsplit(urljoin(f"{folder}/", html.unescape(target)))
        parent, name = posixpath.split(link.path.rstrip("/"))
        if name and link.hostname == here.hostname and unquote(parent) == unquote(here.path or "/"):
            entries.add((name, link.path.endswith("/")))
    return entries


def serves_ranges(system: Any, url: str) -> bool:
    try:
        with system.open(url, cache_type="none") as stream:
            stream.seek(1)
            return len(stream.read(1)) == 1
    except Exception:  # It fails in several ways. A fault of the server shows in the download.
        return False
