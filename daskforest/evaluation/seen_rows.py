"""Whether some rows are new to a saved model: by their time, by a stable key, or by their content.

A row that is not found among the model's hashes is not thereby new, since one changed input gives
it another hash. So there are three answers: trained on, known to be new, and neither.
"""

import math
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from daskforest.arrays import Array
from daskforest.binning import repeats
from daskforest.model.known_rows import HashSample, KnownRows

_NEARLY_ALL = 0.98
_FEWEST_SAMPLED = 20
_MOST_COLLISIONS = 0.5  # Beyond this chance, a row's content says little about where it is from.
_SAME_TARGETS = 0.9  # of the rows with a known id, if they are the rows that had it in training

Keys = tuple[Array, Array]  # each row's hash, and whether its key is missing


class Flag(IntEnum):
    """What may hold for a row.

    A row is sampled if the model's sample would have its hash, had it been a training row.
    """

    ANY = 0
    LATER = auto()
    EARLIER = auto()  # or of the time of the last training row
    ROW_SAMPLED = auto()
    ROW_FOUND = auto()
    HELD_OUT_SAMPLED = auto()
    HELD_OUT_FOUND = auto()
    HAS_ID = auto()
    ID_SAMPLED = auto()
    ID_FOUND = auto()
    ID_AND_TARGET_FOUND = auto()
    HAS_GROUP = auto()
    GROUP_SAMPLED = auto()
    GROUP_FOUND = auto()


def flag_rows(
    known: KnownRows,
    inputs: Array,
    target: Array,
    times: Array | None,
    ids: Keys | None,
    groups: Keys | None,
) -> Array:
    """bool[rows, Flag]. `inputs` are the hashes of the rows' inputs."""
    flags = np.zeros((len(Flag), len(target)), bool)
    flags[Flag.ANY] = True
    if times is not None and known.last_time is not None:
        flags[Flag.LATER] = times > known.last_time
        flags[Flag.EARLIER] = times <= known.last_time
    rows = repeats.with_target(inputs, target)
    if known.rows is not None:
        flags[[Flag.ROW_SAMPLED, Flag.ROW_FOUND]] = _look_up(known.rows, rows)
    if known.held_out is not None:
        flags[[Flag.HELD_OUT_SAMPLED, Flag.HELD_OUT_FOUND]] = _look_up(known.held_out, rows)
    if ids is not None and known.ids is not None:
        hashes, missing = ids
        sampled, found = _look_up(known.ids, repeats.ids_with_target(hashes, target))
        sampled &= ~missing
        # A later row of a known id, such as a customer's next month, is another row.
        candidates = np.flatnonzero(sampled & ~flags[Flag.LATER])
        trained = repeats.without_target(known.ids.values())
        flags[Flag.HAS_ID] = ~missing
        flags[Flag.ID_SAMPLED] = sampled
        flags[Flag.ID_FOUND, candidates] = np.isin(
            repeats.without_target(hashes[candidates]), trained
        )
        flags[Flag.ID_AND_TARGET_FOUND] = found & flags[Flag.ID_FOUND]
    if groups is not None and known.groups is not None:
        hashes, missing = groups
        flags[Flag.HAS_GROUP] = ~missing
        flags[[Flag.GROUP_SAMPLED, Flag.GROUP_FOUND]] = _look_up(known.groups, hashes) & ~missing
    return flags.T


def _look_up(sample: HashSample, hashes: Array) -> Array:
    """bool[sampled or found, rows]"""
    sampled = hashes <= sample.up_to
    found = np.zeros(len(hashes), bool)
    found[sampled] = np.isin(hashes[sampled], sample.values())
    return np.stack([sampled, found])


def found_again(known: KnownRows, inputs: Array, target: Array) -> set[int]:
    """The hashes of the sampled training rows that are among these rows."""
    if known.rows is None:
        return set()
    rows = repeats.with_target(inputs, target)
    return set(rows[_look_up(known.rows, rows)[1]].tolist())


def are_unchanged(known: KnownRows, found: set[int]) -> bool:
    """Whether a table in which these hashes were `found` still has the model's training rows.

    Rows outside that table are then no updated versions of them.
    """
    if known.rows is None or not (sampled := len(known.rows.values())):
        return False
    # Where most rows have twins, they are found again wherever they have gone.
    return known.chance_of_collision < _MOST_COLLISIONS and len(found) >= _NEARLY_ALL * sampled


@dataclass(frozen=True)
class SeenRows:
    """What is known of some rows, for one model."""

    known: KnownRows
    counts: Array  # of the rows with each Flag

    @property
    def trained_share(self) -> float:
        """The share of the rows that the model has trained on; 0 if none beyond chance."""
        counts = self.counts.tolist()
        chance = self.known.chance_of_collision
        by_content = repeats.share_beyond(counts[Flag.ROW_FOUND], counts[Flag.ROW_SAMPLED], chance)
        if self._are_the_same_ids:
            return float(max(by_content, counts[Flag.ID_FOUND] / counts[Flag.ID_SAMPLED]))
        return by_content

    def may_be_trained_on(self, beside_training_rows: bool) -> bool:
        """Whether the sample cannot speak for the rows, and there is cause to doubt them.

        One cause is that they lie in the period of training. The other is that their table is known
        to hold training rows, and then a handful of rows that are all sampled is too few to tell.
        """
        told = self._enough(Flag.ROW_SAMPLED) and self._rows_are_distinct
        if beside_training_rows:
            told = told and self.counts[Flag.ROW_SAMPLED] >= _FEWEST_SAMPLED
        doubted = beside_training_rows or bool(self.counts[Flag.EARLIER])
        return doubted and not told and not self.are_new

    @property
    def are_later(self) -> bool:
        return bool(self.counts[Flag.LATER] == self.counts[Flag.ANY])

    @property
    def are_new(self) -> bool:
        """Whether they are known to be new: by time, by a key, or as its own held-out rows."""
        if self.trained_share:
            return False
        return (
            self.are_later
            or self._have_new_keys(Flag.HAS_ID, Flag.ID_SAMPLED, Flag.ID_FOUND)
            or self._have_new_keys(Flag.HAS_GROUP, Flag.GROUP_SAMPLED, Flag.GROUP_FOUND)
            or self._were_held_out
        )

    @property
    def _were_held_out(self) -> bool:
        sampled = self.counts[Flag.HELD_OUT_SAMPLED]
        all_found = bool(self.counts[Flag.HELD_OUT_FOUND] >= _NEARLY_ALL * sampled)
        return all_found and self._enough(Flag.HELD_OUT_SAMPLED) and self._rows_are_distinct

    @property
    def _rows_are_distinct(self) -> bool:
        return self.known.chance_of_collision < _MOST_COLLISIONS

    def _enough(self, sampled: Flag) -> bool:
        return bool(self.counts[sampled] >= min(_FEWEST_SAMPLED, self.counts[Flag.ANY]))

    def _have_new_keys(self, present: Flag, sampled: Flag, found: Flag) -> bool:
        counts = self.counts
        keyed = counts[present] >= _NEARLY_ALL * counts[Flag.ANY]
        absent = counts[found] <= (1 - _NEARLY_ALL) * counts[sampled]
        return bool(keyed and absent and self._enough(sampled))

    @property
    def _are_the_same_ids(self) -> bool:
        """Ids that only number each file's rows also match, but then the targets do not."""
        found = int(self.counts[Flag.ID_FOUND])
        if self.known.ids is None or not self.known.unique_ids:
            return False
        if not repeats.share_beyond(found, int(self.counts[Flag.ID_SAMPLED]), 0):
            return False
        agreeing = self.counts[Flag.ID_AND_TARGET_FOUND] / found
        chance = repeats.chance_of_the_same_target(self.known.ids.values())
        noise = 3 * math.sqrt(chance * (1 - chance) / found)
        return bool(agreeing >= _SAME_TARGETS and agreeing > chance + noise)
