"""Writes the server's storage that test_server.py opens, with the installed weedscout.

Give it a folder that holds a short flight's `card` and `boundary.geojson`, and the zip to write. Run it with each release
that changes the storage, and never replace a zip: its worth is that older code wrote it.
"""

import json
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

import weedscout


def fill(url, flight, scratch):
    """Leaves a corrected job and a cancelled one. Returns what the server then says of them."""
    client, options = weedscout.Client(url, ""), {"boundary": flight / "boundary.geojson", "rate_l_ha": 200}
    client.map_flight(flight / "card", scratch / "done", gnss="rtk", **options)
    with httpx.Client(base_url=url, timeout=120) as http:
        run = f"/v1/runs/{client.jobs()[0]['id']}"
        for plant in http.get(f"{run}/questions", params={"count": 3}).json():
            answer = {"kind": "plant", "label": "weed", "species": "thistle"}
            http.post(f"{run}/corrections", json=answer | {key: plant[key] for key in ("lon", "lat", "sides_m")})
        http.post(f"{run}/prescription", json={"rate_l_ha": 150}).raise_for_status()
        client.cancel(client.submit(flight / "card", scratch / "cancelled", **options))
        said = {"corrections": f"{run}/corrections", "summary": f"{run}/files/summary.json", "jobs": "/v1/jobs"}
        return {name: http.get(path).json() for name, path in said.items()}


def main(flight, path):
    with TemporaryDirectory(prefix="server-") as name, zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        with weedscout.serve(port=0, storage=(storage := Path(name, "storage"))) as url:
            archive.writestr("said.json", json.dumps(fill(url, flight, Path(name)), indent=1))
        for file in sorted(storage.rglob("*")):
            if "uploads" not in file.parts:
                archive.write(file, file.relative_to(name))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
