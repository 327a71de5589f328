"""One process at a time makes a model file."""

import glob
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from weedscout.errors import BusyError
from weedscout.files import needing_room


@contextmanager
def making(model: Path) -> Iterator[None]:
    """The system frees the lock of a process that is killed. The checkpoint that it was writing is removed here."""
    lock = model.with_name(f".{model.name}.lock")
    with ExitStack() as stack:
        try:
            with needing_room(model.parent):
                stack.enter_context(FileLock(lock, timeout=0))
        except Timeout as error:
            raise BusyError(f"{model}: another weedscout is making it. Wait, or choose another --out.") from error
        for scratch in model.parent.glob(f".{glob.escape(model.name)}.*.partial.checkpoint"):
            scratch.unlink()
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it only once it is released
                lock.unlink()
