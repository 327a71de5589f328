"""Many flights in one call, here or on a server."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import weedscout
from weedscout.errors import SettingError, WeedscoutError
from weedscout.files import as_paths
from weedscout.geo.suffixes import AREA_SUFFIXES

if TYPE_CHECKING:
    from weedscout.web.client import Client


def map_backlog(
    flights: Sequence[str | Path], out: str | Path, *, client: "Client | None" = None, **options: Any
) -> Iterator[tuple[Path, Path | WeedscoutError]]:
    """Each flight with its run folder, named after it inside `out`, or with why it failed. One failure stops no other.

    Without a `boundary`, a flight takes the file of that name in its own folder.
    """
    runs = _run_folders(as_paths(flights), Path(out))
    jobs = {}
    for flight, run in runs.items():
        try:
            own = options if options.get("boundary") else options | _own_boundary(flight)
            if client:
                jobs[flight] = client.submit(flight, run, **own)
            else:
                yield flight, weedscout.map_flight(flight, run, **own).folder
        except WeedscoutError as error:
            yield flight, error
        except OSError as error:  # such as a card that is worn out
            yield flight, WeedscoutError(str(error))
    for flight, job_id in jobs.items():
        assert client is not None
        try:
            yield flight, client.fetch(job_id, runs[flight])
        except WeedscoutError as error:
            yield flight, error


def _run_folders(flights: list[Path], out: Path) -> dict[Path, Path]:
    """Cards are often all called alike, and then take their parent folders' names too."""
    for depth in (1, 2, 3):
        names = ["-".join(flight.resolve().parts[-depth:]).replace(":", "-").strip("/\\-") for flight in flights]
        if len({name.casefold() for name in names}) == len(names):
            return {flight: out / name for flight, name in zip(flights, names, strict=True)}
    raise SettingError("Two of the flights have the same name, and would share a run folder.")


def _own_boundary(flight: Path) -> dict[str, Path]:
    files = flight.iterdir() if flight.is_dir() else ()
    found = [path for path in files if path.stem.lower() == "boundary" and path.suffix.lower() in AREA_SUFFIXES]
    if len(found) > 1:
        raise SettingError(f"{flight}: holds several boundaries. Keep one.")
    return {"boundary": found[0]} if found else {}
