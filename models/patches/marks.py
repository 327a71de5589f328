"""Marks as the classifier knows them, and saving them as the start for another field."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from weedscout.models.format.model_file import ModelFile
from weedscout.models.patches.card import CARD, FAMILY
from weedscout.models.patches.projection import CODE_BYTES, Projection
from weedscout.models.patches.tensors import read_tensors, write_tensors

NOT_WEED = -1  # as a target
MAX_PLACES = 300  # of each kind; more would slow every refit, and by then they have long stopped helping
MAX_BAG_CELLS, MAX_TARGETS = 256, 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Marks:
    """One row for each marked place, the oldest first. Its bag holds the codes of the cells around it."""

    bags: np.ndarray  # (n, cells, CODE_BYTES) int8, padded with zeros
    sizes: np.ndarray  # how many cells each bag has
    target: np.ndarray  # an index into the names of the targets, or NOT_WEED
    group: np.ndarray  # A short stretch of a stroke is one mark, and its places are left out together in a test.

    @classmethod
    def of(cls, bags: Sequence[np.ndarray], target: np.ndarray, group: np.ndarray) -> Self:
        bags = [spread_evenly(bag, MAX_BAG_CELLS) for bag in bags]
        sizes = np.array([len(bag) for bag in bags], np.int32)
        padded = np.zeros((len(bags), sizes.max(initial=1), CODE_BYTES), np.int8)
        for row, bag in enumerate(bags):
            padded[row, : len(bag)] = bag
        return cls(bags=padded, sizes=sizes, target=target.astype(np.int32), group=group.astype(np.int32))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.columns.items()})

    def followed_by(self, later: "Marks") -> "Marks":
        """Returns both sets. If there are too many of a kind, strokes are thinned first, and then the oldest go.

        A tap is often the answer to a hard question, so a long stroke over plain ground must not push it out.
        """
        bags = [bag[:size] for marks in (self, later) for bag, size in zip(marks.bags, marks.sizes, strict=True)]
        groups = np.r_[self.group, later.group + self.group.max(initial=0) + 1]
        both = Marks.of(bags, np.r_[self.target, later.target], np.unique(groups, return_inverse=True)[1])
        _, first, places = np.unique(both.group, return_index=True, return_counts=True)
        rows = np.arange(len(both))
        by_worth = np.lexsort((-rows, places[both.group] > 1, rows - first[both.group]))
        kept = [by_worth[is_kind[by_worth]][:MAX_PLACES] for is_kind in (both.is_weed, ~both.is_weed)]
        return both[np.sort(np.concatenate(kept))]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {column.name: getattr(self, column.name) for column in fields(self)}

    @cached_property
    def floats(self) -> np.ndarray:
        """The bags, ready for arithmetic."""
        return self.bags.astype(np.float32)

    @property
    def is_weed(self) -> np.ndarray:
        return self.target != NOT_WEED

    @property
    def is_cell(self) -> np.ndarray:
        """Which rows of each bag are not padding."""
        return np.arange(self.bags.shape[1]) < self.sizes[:, None]

    @property
    def padding(self) -> np.ndarray:
        """Added to the cells' logits, this leaves the padding out of a softmax."""
        return np.where(self.is_cell, np.float32(0), np.float32(-np.inf))

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of marks of weed, and of marks of other ground."""
        return len(np.unique(self.group[self.is_weed])), len(np.unique(self.group[~self.is_weed]))


@dataclass(frozen=True, eq=False)
class SavedMarks:
    marks: Marks
    names: list[str]  # of the targets
    projection: Projection  # of the field that they came from

    def in_terms_of(self, projection: Projection) -> Marks:
        bags = projection.translated(self.marks.bags, self.projection) * self.marks.is_cell[..., None]
        return replace(self.marks, bags=bags)

    def as_model(self, name: str) -> ModelFile:
        """Returns a model file without a graph or the network's weights. It stands for `patches` with these marks."""
        tensors = write_tensors(vars(self.projection) | self.marks.columns)
        return ModelFile(replace(CARD, name=name, classes=self.names), {"family": FAMILY}, tensors, b"")

    @classmethod
    def read(cls, tensors: bytes, names: list[str]) -> Self:
        """Raises ValueError if the marks are damaged."""
        arrays = read_tensors(tensors)
        if set(arrays) != {part.name for kind in (Marks, Projection) for part in fields(kind)}:
            raise ValueError("it holds no marks")
        projection, marks = Projection(arrays.pop("mean"), arrays.pop("matrix")), Marks(**arrays)
        bags, columns = marks.bags, (marks.sizes, marks.target, marks.group)
        if not (
            (bags.ndim, bags.dtype, bags.shape[2:]) == (3, np.int8, (CODE_BYTES,))
            and len(bags) <= 2 * MAX_PLACES
            and bags.shape[1] <= MAX_BAG_CELLS
            and len(names) <= MAX_TARGETS
            and all(column.shape == (len(bags),) and column.dtype == np.int32 for column in columns)
            and ((marks.sizes > 0) & (marks.sizes <= bags.shape[1])).all()
            and ((marks.target >= NOT_WEED) & (marks.target < len(names))).all()
            and ((marks.group >= 0) & (marks.group < 1 << 20)).all()
        ):
            raise ValueError("its marks are damaged")
        return cls(marks, names, projection)


def spread_evenly(rows: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` of the rows at even steps, or all if there are no more."""
    return rows if len(rows) <= count else rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]
