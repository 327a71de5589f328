"""The journal's SQLite file: its schema, its formats and its lock."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from weedscout.errors import BusyError, RunError
from weedscout.files import disk_full

FILE_NAME = "journal.sqlite"
FORMAT_VERSION, FIRST_RELEASED_FORMAT = 4, 3
APPLICATION_ID = 0x57454544  # "WEED"
# Format 4 keeps the plants' traits and the picture's quality. An older journal gains them when it is first written to.
_TO_FORMAT_4 = """BEGIN; ALTER TABLE frames ADD COLUMN traits BLOB; ALTER TABLE frames ADD COLUMN quality TEXT;
    PRAGMA user_version = 4; COMMIT;"""
# Only a run of the `patches` model has anything in these.
_PATCH_TABLES = """BEGIN; CREATE TABLE IF NOT EXISTS blobs (name TEXT PRIMARY KEY, content BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS tiles (recording TEXT, frame INTEGER, xyxy_px BLOB, codes BLOB);
    CREATE INDEX IF NOT EXISTS tiles_by_frame ON tiles (recording, frame); COMMIT;"""

_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);
CREATE TABLE recordings (digest TEXT PRIMARY KEY, json TEXT NOT NULL, track_npy BLOB NOT NULL);
CREATE TABLE frames (
    id INTEGER PRIMARY KEY AUTOINCREMENT, recording TEXT, frame INTEGER, is_used INTEGER, picture TEXT,
    fault TEXT, gsd_m REAL, searched_xyxy_px TEXT,
    detections BLOB, green BLOB, feature_xy_px BLOB, descriptors BLOB, descriptor_bytes INTEGER,
    legible_px_wkb BLOB, thumbnail_jpeg BLOB, chips_jpeg BLOB, traits BLOB, quality TEXT
);
CREATE INDEX by_frame ON frames (recording, frame);
CREATE TABLE live (recording TEXT, kind TEXT, json TEXT NOT NULL);
CREATE TABLE corrections (id INTEGER PRIMARY KEY AUTOINCREMENT, json TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@contextmanager
def connect(folder: Path, write: bool) -> Iterator[sqlite3.Connection]:
    path = folder / FILE_NAME
    if not write and not path.is_file():
        raise RunError(f"{folder}: is not a weedscout run; it has no {FILE_NAME}.")
    with database_errors(folder), closing(sqlite3.connect(path, timeout=0.5, check_same_thread=False)) as database:
        if write:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                database.executescript(_SCHEMA)
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise RunError(f"{path}: is not a weedscout journal. Choose another folder.")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise RunError(f"{folder}: has run format {version}, from a newer weedscout. Upgrade to open it.")
        if version < FIRST_RELEASED_FORMAT:
            raise RunError(
                f"{folder}: has run format {version}, which was never released. Map its card into a new folder."
            )
        if write and version == 3:
            database.executescript(_TO_FORMAT_4)
        if write:
            database.executescript(_PATCH_TABLES)
        yield database


@contextmanager
def database_errors(folder: Path) -> Iterator[None]:
    """Turns SQLite's errors into ones that name the cause."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if (code := getattr(error, "sqlite_errorcode", None)) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
            raise disk_full(folder) from error
        if code == sqlite3.SQLITE_BUSY:
            raise BusyError(f"{folder}: another weedscout is working on this run. Wait for it to end.") from error
        raise RunError(f"{folder / FILE_NAME}: cannot be used ({error}).") from error
