"""Filling the empty tables of an SQLite file by appending whole pages, as sqlite.org/fileformat.html lays them out.

That format is frozen. Writing it from arrays is about as quick as the disk, whereas INSERT takes microseconds a row.
"""

import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from weedscout.parallel import blocks, in_parallel

LEAF, INTERIOR = 13, 5
LEAF_HEADER_BYTES, INTERIOR_HEADER_BYTES = 8, 12
POINTER_BYTES = 2
MAX_INTERIOR_CELL_BYTES = 4 + 5  # a page number, and a row id of up to 35 bits
OVERFLOW_MARGIN_BYTES = 35  # A record that comes nearer than this to the size of a page would need overflow pages.
LOCK_BYTE = 1 << 30  # The page that holds this byte is reserved for file locks.
BLOCK_BYTES = 2 << 20

# Returns the columns of some rows. Each holds floats, integers, booleans, UTF-8 as bytes, or structures for a blob.
Columns = Callable[[slice], Sequence[np.ndarray]]


class PageWriter:
    """Appends to a database that no connection has open. It must not use auto-vacuum or a write-ahead log."""

    def __init__(self, file: BinaryIO, database: bytes) -> None:
        self._file, self._page_bytes = file, int.from_bytes(database[16:18])
        file.write(database)

    def fill(self, root_page: int, columns: Columns, count: int, first_id: int = 1) -> None:
        """Fills a table that has no index. Its first column is the row id, which `columns` leaves out."""
        if not count:
            return

        def leaves(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            return _leaf_pages(np.arange(rows.start, rows.stop) + first_id, columns(rows), self._page_bytes)

        row_bytes = 32 + sum(column.itemsize for column in columns(slice(0, 1)))
        children: list[tuple[int, int]] = []  # each page's number, and its last row id
        for pages, last_ids in in_parallel(leaves, blocks(count, BLOCK_BYTES // row_bytes)):
            children += zip(self._append(pages), last_ids.tolist(), strict=True)
        fan_out = (self._page_bytes - INTERIOR_HEADER_BYTES) // (MAX_INTERIOR_CELL_BYTES + POINTER_BYTES)
        while len(children) > 1:
            groups = [group.tolist() for group in np.array_split(children, -(-len(children) // fan_out))]
            pages = np.array([_interior_page(group, self._page_bytes) for group in groups])
            children = list(zip(self._append(pages), (group[-1][1] for group in groups), strict=True))
        self._move_last_page(pages[-1], root_page)

    def _append(self, pages: np.ndarray) -> list[int]:
        """Writes pages at the end of the file, and returns their numbers."""
        first, lock_page = self._file.tell() // self._page_bytes + 1, LOCK_BYTE // self._page_bytes + 1
        numbers = np.arange(first, first + len(pages))
        if lock_page in numbers:
            pages = np.insert(pages, lock_page - first, 0, axis=0)
            numbers += numbers >= lock_page
        self._file.write(pages.data)
        return numbers.tolist()

    def _move_last_page(self, page: np.ndarray, number: int) -> None:
        """Puts the top of a tree, which was appended last, where the schema says that its root is."""
        file, end = self._file, self._file.tell() - self._page_bytes
        file.seek((number - 1) * self._page_bytes)
        file.write(page.data)
        file.seek(28)
        file.write((end // self._page_bytes).to_bytes(4))  # the header's count of pages
        file.seek(end)
        file.truncate()


def _leaf_pages(ids: np.ndarray, columns: Sequence[np.ndarray], page_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pages that hold these rows, and the last row id of each."""
    groups = [(rows, _cells(ids[rows], [column[rows] for column in columns])) for rows in _alike(ids, columns)]
    if (longest := max(cells.itemsize for _, cells in groups)) > page_bytes - OVERFLOW_MARGIN_BYTES:
        raise ValueError(f"a row of {longest} bytes does not fit in a page")
    per_page = (page_bytes - LEAF_HEADER_BYTES) // (longest + POINTER_BYTES)
    pages = np.zeros((-(-len(ids) // per_page), page_bytes), np.uint8)
    cell_bytes = np.zeros((len(pages), per_page), np.int64)
    for rows, cells in groups:
        cell_bytes.ravel()[: len(ids)][rows] = cells.itemsize
    starts = page_bytes - cell_bytes.cumsum(axis=1)  # Cells fill a page from its end.
    offsets = (starts + page_bytes * np.arange(len(pages))[:, None]).ravel()[: len(ids)]
    for rows, cells in groups:
        at_every_byte = np.ndarray(pages.size - cells.itemsize + 1, cells.dtype, pages.data, strides=(1,))
        at_every_byte[offsets[rows]] = cells
    counts = np.count_nonzero(cell_bytes, axis=1)
    pages[:, 0] = LEAF
    pages[:, 3:7] = np.column_stack([counts, starts[:, -1]]).astype(">u2").view(np.uint8)
    pointers = np.where(cell_bytes, starts, 0).astype(">u2").view(np.uint8)
    pages[:, LEAF_HEADER_BYTES : LEAF_HEADER_BYTES + pointers.shape[1]] = pointers
    return pages, ids[counts.cumsum() - 1]


def _alike(ids: np.ndarray, columns: Sequence[np.ndarray]) -> Sequence[slice | np.ndarray]:
    """Splits the rows into groups whose cells have one layout: their ids, and each of their texts, are equally long."""
    lengths = [np.searchsorted(128 ** np.arange(1, 6), ids, "right")]
    lengths += [np.strings.str_len(column) for column in columns if column.dtype.kind == "S"]
    if not (lengths := [length for length in lengths if np.ptp(length)]):
        return [slice(None)]
    layout = np.ravel_multi_index(lengths, [length.max() + 1 for length in lengths])
    order = np.argsort(layout, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(layout[order])) + 1)


def _cells(ids: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a cell for each of some rows of one layout: the record's size, the row id, and the record."""
    stored = [_storage(column) for column in columns]
    serial_types = b"\0" + b"".join(_varint(serial_type) for serial_type, _ in stored)  # The row id's column is null.
    header = _varint(1 + len(serial_types)) + serial_types
    size, id_bytes = _varint(len(header) + sum(kind.itemsize for _, kind in stored)), len(_varint(int(ids[0])))
    id_parts = [(ids >> 7 * place) & 127 | (128 if place else 0) for place in reversed(range(id_bytes))]
    parts: list[tuple[np.ndarray | bytes, np.dtype | str]] = [(size, f"V{len(size)}")]
    parts += [*((part, "u1") for part in id_parts), (header, f"V{len(header)}")]
    parts += [(column, kind) for column, (_, kind) in zip(columns, stored, strict=True) if kind.itemsize]
    cells = np.empty(len(ids), [(f"f{number}", kind) for number, (_, kind) in enumerate(parts)])
    for number, (values, _) in enumerate(parts):
        cells[f"f{number}"] = values
    return cells.view(f"V{cells.itemsize}")


def _storage(column: np.ndarray) -> tuple[int, np.dtype]:
    """Returns SQLite's serial type for a column whose values are equally long, and how they are stored."""
    if column.dtype.kind == "S":
        return 13 + 2 * len(column[0]), np.dtype(f"S{len(column[0])}")
    if column.dtype.kind == "V":
        return 12 + 2 * column.itemsize, column.dtype
    serial_type, kind = {"b": (1, "i1"), "i": (4, ">i4"), "f": (7, ">f8")}[column.dtype.kind]
    return serial_type, np.dtype(kind)


def _interior_page(children: list[list[int]], page_bytes: int) -> np.ndarray:
    *others, (last_page, _) = children
    cells = [page.to_bytes(4) + _varint(last_id) for page, last_id in others]
    starts = page_bytes - np.cumsum([len(cell) for cell in cells])
    header = struct.pack(">BHHHBI", INTERIOR, 0, len(cells), starts[-1], 0, last_page) + starts.astype(">u2").tobytes()
    return np.frombuffer(header.ljust(starts[-1], b"\0") + b"".join(reversed(cells)), np.uint8)


def _varint(number: int) -> bytes:
    """Encodes seven bits to a byte, the highest first. Every byte but the last has its top bit set."""
    encoded = [number & 127]
    while number := number >> 7:
        encoded.append(number & 127 | 128)
    return bytes(reversed(encoded))
