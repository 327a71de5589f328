"""The share of weeds over 10 cm that a flight from twice the height finds, matched as the reference scorer matches."""

import argparse
import runpy

import geopandas as gpd
from reference import Reference, map_command, measure
from scipy.spatial import KDTree
from side_by_side import FLIGHTS

import weedscout

LARGE_M = 0.1


def main() -> None:
    reference = Reference(argparse.ArgumentParser(description=__doc__))
    scorer, (fly_options, map_options) = runpy.run_path(str(reference.tools / "score.py")), FLIGHTS["higher"]
    flight, out = reference.flight("higher", fly_options), reference.work / "weedscout"
    measure(map_command(flight / "card", out, "--boundary", flight / "boundary.geojson", *map_options), out)
    run = weedscout.Run(out)
    plants, truth, field = (
        layer.to_crs(run.summary["crs"])
        for layer in (run.plants, gpd.read_file(flight / "truth.geojson"), gpd.read_file(flight / "boundary.geojson"))
    )
    found_m, weeds = plants.get_coordinates().to_numpy(), truth[truth.label == "weed"]
    found_m = found_m + scorer["align_blocks"](found_m, KDTree(truth.get_coordinates()))
    _, is_hit = scorer["match"](found_m[plants.label == "weed"], weeds.get_coordinates().to_numpy())
    is_large = (weeds.size_m > LARGE_M) & weeds.within(field.union_all())
    print(f"{is_hit[is_large].mean():.3f} of {is_large.sum()} weeds over {100 * LARGE_M:g} cm")


if __name__ == "__main__":
    main()
