"""The entry point: results go to stdout, and progress, warnings and errors to stderr."""

import atexit
import ctypes
import gc
import glob
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from weedscout.cli.arguments import build_parser
from weedscout.errors import WeedscoutError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's parameter numbers for mallopt


def _tune_process() -> None:
    """Changes process-wide settings for speed and quiet. Only the command does this, since a library should not."""
    for library in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(library, "1")  # Our threads fill the cores, so theirs would only compete.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # It would look through every installed package.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # OpenVINO's converter is not needed.
    if not sys.warnoptions:  # Other libraries' warnings are hidden, since weedscout gives its own.
        warnings.filterwarnings("ignore", module=r"(?!weedscout)")
    gc.set_threshold(50_000)  # Importing creates many objects but no garbage, so collect less often.
    atexit.register(gc.freeze)  # This skips the garbage collection at exit.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        # Otherwise each frame's memory goes back to the kernel, which must clear it again for the next.
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)


def _expand_stars(arguments: dict[str, object]) -> None:
    """Expands `*` in lists of paths, since Windows' shells leave that to each program."""
    for paths in arguments.values():
        if isinstance(paths, list):
            paths[:] = [match for path in paths for match in _matches(path) or [path]]


def _matches(path: object) -> list[Path]:
    if not isinstance(path, Path) or "*" not in str(path) or path.exists():
        return []
    return sorted(map(Path, glob.glob(glob.escape(str(path)).replace("[*]", "*"))))  # noqa: PTH207


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = vars(build_parser().parse_args(argv))
        _expand_stars(arguments)
        _tune_process()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # A field's name may have characters that the console lacks.
        arguments.pop("run_command")(**arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Otherwise Python reports it again on exit.
    except (WeedscoutError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to resume.", file=sys.stderr)
        return 130
    return 0
