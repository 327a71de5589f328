"""The run's journal, an SQLite file that holds each frame's result and the poses. All outputs are made from it."""

import io
import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from weedscout.models.detections import Detections
from weedscout.survey.analysis.frame import FrameResult
from weedscout.survey.store.database import FILE_NAME, connect
from weedscout.survey.store.frame_rows import as_result, as_row, packed, packed_traits, result_columns, unpacked
from weedscout.survey.store.manifest import Manifest, StoredRecording
from weedscout.survey.store.pose_solution import PoseSolution

NO_RECORDING = ""  # the recording of a row that belongs to the whole live feed
FILES_DIGITS = 16


def files_of(digest: str) -> str:
    """Returns the part of a recording's digest that depends on its files alone, and not on the model."""
    return digest[:FILES_DIGITS]


def for_model(digest: str, model_digest: str) -> str:
    """Returns the digest of the same recording when it is analysed with this model."""
    return f"{files_of(digest)}-{model_digest[:12]}"


@contextmanager
def open_journal(folder: Path, *, write: bool = False) -> Iterator["Journal"]:
    """Opens a run's journal.

    With `write`, it creates the journal if there is none, and keeps every other process out until the block ends.
    """
    with connect(folder, write) as database:
        yield Journal(database, folder)


class Journal:
    """Reads and writes a run's frame results, poses, manifest and corrections.

    A recording is named by a digest of its files and of the model, so old results are never used for changed inputs.

    A frame may be analysed again, in full or at another scale, and every result is kept. So a repeated command finds
    the same results in the same order. The stored pose solution goes on using the results that it was made from, until
    `finish` replaces it.
    """

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self.folder = database, folder
        self._result_columns = result_columns(database.execute("PRAGMA user_version").fetchone()[0])
        self._reading_frame = threading.Lock()  # Threads that run the same query would share one prepared statement.
        self._chosen: dict[tuple[str, int], int] = {}  # the id of each frame's result for the next pose solution

    def copy_to(self, folder: Path) -> None:
        """Copies the journal through SQLite, since opening and closing the file any other way would drop its lock."""
        with closing(sqlite3.connect(folder / FILE_NAME)) as copy:
            self._database.backup(copy)

    @contextmanager
    def held_still(self) -> Iterator[None]:
        """Keeps writers out, so that the run's files do not change until the block ends."""
        self._database.execute("BEGIN")
        try:
            _ = self.revision  # Reading takes the lock.
            yield
        finally:
            self._database.rollback()

    def manifest(self) -> Manifest:
        rows = self._database.execute("SELECT name, json FROM facts")
        return cast(Manifest, {name: json.loads(text) for name, text in rows})

    def add(self, recording: str, result: FrameResult, picture: str | None) -> None:
        index = result.request.index
        row = recording, index, not self._used("id", recording, index), picture, *as_row(result)
        with self._database:
            added = self._database.execute(f"INSERT INTO frames VALUES (NULL{', ?' * len(row)})", row)
        self._chosen[recording, index] = added.lastrowid or 0

    def frame_result(self, recording: str, index: int) -> FrameResult | None:
        """Returns the frame's result that was last added or reused, or else the one that the pose solution uses."""
        return as_result(index, row) if (row := self._used(self._result_columns, recording, index)) else None

    def reuse(self, recording: str, index: int, is_suitable: Callable[[FrameResult], bool]) -> FrameResult | None:
        """Returns the frame's earliest result that `is_suitable` accepts, and chooses it for the next pose solution."""
        query = f"SELECT id, {self._result_columns} FROM frames WHERE recording = ? AND frame = ? ORDER BY id"
        for number, *row in self._database.execute(query, (recording, index)).fetchall():
            if is_suitable(result := as_result(index, row)):
                self._chosen[recording, index] = number
                return result
        return None

    def boxes(self, recording: str, index: int, kind: Literal["detections", "green"]) -> Detections:
        """Returns only the boxes of the frame's result, without their traits."""
        return unpacked(self._used(kind, recording, index)[0])

    def thumbnail(self, recording: str, index: int) -> bytes:
        return self._used("thumbnail_jpeg", recording, index)[0]

    def _used(self, columns: str, recording: str, index: int) -> Any:
        query = f"SELECT {columns} FROM frames WHERE recording = ? AND frame = ? AND coalesce(id = ?, is_used)"
        with self._reading_frame:
            return self._database.execute(query, (recording, index, self._chosen.get((recording, index)))).fetchone()

    def add_tiles(self, recording: str, index: int, xyxy_px: np.ndarray, codes: np.ndarray) -> None:
        """Stores some tiles of a frame, with the int8 codes that describe their cells."""
        row = recording, index, xyxy_px.astype("<i4").tobytes(), codes.tobytes()
        with self._database:
            self._database.execute("INSERT INTO tiles VALUES (?, ?, ?, ?)", row)

    def tile_boxes(self, recording: str, index: int) -> np.ndarray:
        return np.frombuffer(self._of_tiles("xyxy_px", recording, index), "<i4").reshape(-1, 4)

    def tile_codes(self, recording: str, index: int) -> np.ndarray:
        return np.frombuffer(self._of_tiles("codes", recording, index), np.int8)

    def _of_tiles(self, column: str, recording: str, index: int) -> bytes:
        query = f"SELECT {column} FROM tiles WHERE recording = ? AND frame = ? ORDER BY rowid"
        return b"".join(part for (part,) in self._database.execute(query, (recording, index)))

    def add_blob(self, name: str, content: bytes) -> None:
        with self._database:
            self._database.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (name, content))

    def blob(self, name: str) -> bytes | None:
        row = self._database.execute("SELECT content FROM blobs WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def change_model(
        self,
        found: dict[tuple[str, int], FrameResult],
        digests: dict[str, str],
        manifest: Manifest,
    ) -> None:
        """Stores another model's plants and green for each frame, and the new digests, in one transaction."""
        rows = (
            (packed(new.detections), packed_traits(new.detections), packed(new.green), new.chips_jpeg, *frame)
            for frame, new in found.items()
        )
        changed = "detections = ?, traits = ?, green = ?, chips_jpeg = ?"
        with self._database as database:
            database.execute("DELETE FROM frames WHERE NOT is_used")
            database.executemany(f"UPDATE frames SET {changed} WHERE recording = ? AND frame = ?", rows)
            for old, new in digests.items():
                database.execute("DELETE FROM frames WHERE recording = ? AND recording != ?", (new, old))
                database.execute("UPDATE frames SET recording = ? WHERE recording = ?", (new, old))
                database.execute("UPDATE OR REPLACE recordings SET digest = ? WHERE digest = ?", (new, old))
            self._revise(manifest)

    def corrections(self) -> list[tuple[int, dict[str, Any]]]:
        rows = self._database.execute("SELECT * FROM corrections ORDER BY id")
        return [(number, json.loads(text)) for number, text in rows]

    def add_correction(self, correction: Mapping[str, object]) -> int:
        with self._database:
            self._revise({})
            return (
                self._database.execute("INSERT INTO corrections VALUES (NULL, ?)", (json.dumps(correction),)).lastrowid
                or 0
            )

    def remove_correction(self, number: int) -> None:
        with self._database:
            self._database.execute("DELETE FROM corrections WHERE id = ?", (number,))
            self._revise({})

    @property
    def revision(self) -> int:
        """Counts the changes to a finished run. Files that were written at another revision are out of date."""
        row = self._database.execute("SELECT json FROM facts WHERE name = 'revision'").fetchone()
        return int(row[0]) if row else 0

    def revise(self, manifest: Manifest) -> None:
        """Stores manifest entries that the run's files depend on, and so makes those files out of date."""
        with self._database:
            self._revise(manifest)

    def _revise(self, manifest: Manifest) -> None:
        self._note(manifest | {"revision": self.revision + 1})

    def pictures(self) -> dict[tuple[str, int], str | None]:
        """Returns the file name of each analysed frame's picture, or None, by recording digest and frame index."""
        rows = self._database.execute("SELECT recording, frame, max(picture) FROM frames GROUP BY recording, frame")
        return {(recording, index): picture for recording, index, picture in rows}

    def recordings(self) -> dict[str, tuple[StoredRecording, np.ndarray]]:
        rows = self._database.execute("SELECT * FROM recordings ORDER BY rowid")
        return {digest: (json.loads(metadata), np.load(io.BytesIO(track))) for digest, metadata, track in rows}

    def add_live(self, kind: str, recording: str, value: Any) -> None:
        """Appends a record of a live feed. Each is saved as it arrives, as there is no card to read it from later."""
        with self._database:
            self._database.execute("INSERT INTO live VALUES (?, ?, ?)", (recording, kind, json.dumps(value)))

    def live(self, kind: str) -> Iterator[tuple[str, Any]]:
        rows = self._database.execute("SELECT recording, json FROM live WHERE kind = ? ORDER BY rowid", (kind,))
        return ((recording, json.loads(text)) for recording, text in rows)

    def finish(
        self,
        solution: PoseSolution,
        manifest: Manifest,
        digests: list[str],
        recordings: dict[str, tuple[StoredRecording, np.ndarray]],
    ) -> None:
        """Stores the pose solution, the manifest, and the metadata and tracks of `recordings`, in one transaction.

        It deletes the frames of any recording that is not in `digests`. A live run keeps them, as it has no other copy.
        """
        with self._database:
            if not manifest["live"]:
                for table in ("frames", "live", "tiles"):
                    others = f"DELETE FROM {table} WHERE recording NOT IN (SELECT value FROM json_each(?))"
                    self._database.execute(others, (json.dumps([*digests, NO_RECORDING]),))
            self._database.executemany(
                "UPDATE frames SET is_used = NOT is_used WHERE recording = ? AND frame = ? AND is_used != (id = ?)",
                ((*frame, number) for frame, number in self._chosen.items()),
            )
            self._database.execute("DELETE FROM recordings")
            rows = ((digest, json.dumps(metadata), _npy(track)) for digest, (metadata, track) in recordings.items())
            self._database.executemany("INSERT INTO recordings VALUES (?, ?, ?)", rows)
            self._store_solution(solution, manifest)

    def move(self, solution: PoseSolution, manifest: Manifest) -> None:
        """Stores new poses for the same frames."""
        with self._database:
            self._store_solution(solution, manifest)

    def _store_solution(self, solution: PoseSolution, manifest: Manifest) -> None:
        arrays, entries = solution.as_stored()
        self._database.execute("DELETE FROM arrays")
        self._database.executemany("INSERT INTO arrays VALUES (?, ?)", ((n, _npy(a)) for n, a in arrays.items()))
        self._revise(manifest | entries)

    def pose_solution(self) -> PoseSolution | None:
        """Returns the stored pose solution, or None if the run has never been finished."""
        arrays = {name: np.load(io.BytesIO(npy)) for name, npy in self._database.execute("SELECT * FROM arrays")}
        return PoseSolution.from_stored(arrays, self.manifest()) if arrays else None

    def note(self, manifest: Manifest) -> None:
        """Stores manifest entries without raising the revision."""
        with self._database:
            self._note(manifest)

    def _note(self, manifest: Manifest) -> None:
        rows = ((name, json.dumps(value)) for name, value in manifest.items())
        self._database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()
