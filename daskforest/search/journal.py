"""What a search has measured so far. Its choices follow from these figures, so they resume it."""

import json
from collections.abc import Callable
from typing import Any

from daskforest.monitor import Monitor
from daskforest.place import StoragePath
from daskforest.runs.checkpoint import continues, keeping
from daskforest.runs.summary import Origin


class Journal:
    def __init__(self, file: StoragePath | None, origin: Origin, monitor: Monitor) -> None:
        """Without a file, nothing outlasts the process."""
        self._file, self._origin = file, origin
        self._found: dict[str, Any] = {}
        if file is None:
            return
        with keeping(file):
            head, _, body = (file.read() or b"").partition(b"\n")
        if continues(head or None, origin, monitor):
            try:
                self._found = dict(json.loads(body))
            except (ValueError, TypeError):
                monitor.note("Starting afresh: the record of the search is damaged.")
            else:
                monitor.note(f"Resuming the search, with {len(self._found)} trials done.")

    def recall(self, trial: str, measure: Callable[[], Any]) -> Any:
        """What `measure` gives, which must be JSON's. It is only called for a new trial."""
        if trial not in self._found:
            self._found[trial] = measure()
            if self._file is not None:
                lines = map(json.dumps, [self._origin, self._found])
                with keeping(self._file), self._file.replacing(durable=False) as file:
                    file.write("\n".join(lines).encode())
        return self._found[trial]
