"""Building the map of a field from its journal: the ground that was seen, and every plant counted once."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import shapely

from weedscout.errors import ImageryError
from weedscout.geo.density import Density
from weedscout.geo.plants import Plants
from weedscout.geo.points import are_inside, distances_outside_m
from weedscout.geo.rows.types import RowHint
from weedscout.geo.shapes import as_area, holes
from weedscout.geo.spraying.prescription import Rules
from weedscout.geo.spraying.weed_map import MAX_SHIFT_M, Drawn, WeedMap, Weeds
from weedscout.geo.unexplained import unexplained_ground
from weedscout.models.detections import NO_PLANT
from weedscout.models.format.card import ModelCard
from weedscout.survey.analysis.quality import Quality, smallest_weed_m
from weedscout.survey.options.spraying import SprayOptions
from weedscout.survey.patches.marked_field import DescribedField, MarkedField
from weedscout.survey.patches.pieces import known_ground, weedy_pieces
from weedscout.survey.products.field_rows import FieldRows
from weedscout.survey.products.plant_table import PlantTable, table_source
from weedscout.survey.products.table_making import make_table
from weedscout.survey.products.taught_field import TaughtField
from weedscout.survey.spray.areas import Areas, rules_of
from weedscout.survey.store.corrections import Correction, drawn_areas, no_spray_ground, row_hint
from weedscout.survey.store.journal import Journal
from weedscout.survey.store.manifest import Manifest
from weedscout.survey.store.pose_solution import PoseSolution
from weedscout.survey.store.state import JournalState
from weedscout.survey.store.viewpoints import Viewpoints

PLANTS_BEYOND_M = 0.5
SAME_PLANT_SHARE = 0.5
WORST_VIEWS = 0.75  # This quantile stands for the worst views, since each view's quality is only an estimate.


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldMap:
    manifest: Manifest
    card: ModelCard  # with any species that the user has named
    viewpoints: Viewpoints
    corrections: list[Correction]
    field: shapely.Geometry
    has_boundary: bool
    drawn: Drawn
    options: SprayOptions
    rules: Rules
    all_seen: shapely.Geometry  # all the ground that was seen, even beyond the boundary
    unexplained: shapely.Geometry  # the filmed ground in the field that has green which no plant explains
    seen: shapely.Geometry  # the filmed ground in the field, without the unexplained ground
    gsd_m: np.ndarray  # one for each view over the field
    qualities: list[Quality]  # one for each view over the field
    absolute_error_m: float
    relative_error_m: float
    plants: Plants  # includes those mapped just outside the boundary, which may really lie inside it
    in_field: np.ndarray  # for each plant
    weeds: Weeds
    green: Plants  # patches in the field that no plant explains
    taught: TaughtField
    row_hint: RowHint
    marked: MarkedField | None  # With the `patches` model, the plants are pieces of weedy ground that come from this.

    @property
    def rows(self) -> FieldRows | None:
        """None if no search for rows was made."""
        return self.taught.table.rows

    @cached_property
    def is_weed(self) -> np.ndarray:
        return self.card.class_is_weed[self.plants.class_id]

    @cached_property
    def is_doubtful(self) -> np.ndarray:
        return self.card.is_doubtful(self.plants.class_id, self.plants.score, self.plants.certainty)

    @property
    def true_gsd_m(self) -> np.ndarray:
        """The pixel size of a sharp picture with the same detail, for each view over the field."""
        is_mosaic = self.manifest["recordings"][0]["kind"] == "mosaic"
        return np.array(
            [one.true_gsd_m(gsd_m, is_mosaic) for one, gsd_m in zip(self.qualities, self.gsd_m, strict=True)]
        )

    @property
    def compression_factor(self) -> float:
        return float(np.quantile([quality.compression_factor for quality in self.qualities], WORST_VIEWS))

    @property
    def smallest_weed_m(self) -> float:
        true_gsd_m = float(np.quantile(self.true_gsd_m, WORST_VIEWS))
        return smallest_weed_m(self.card, float(self.gsd_m.max()), true_gsd_m, self.compression_factor)

    def weed_map(self, density: Density) -> WeedMap:
        learnt = set(self.marked.names if self.marked else self.manifest["model"]["classes"])
        if examples := self.taught.examples:
            learnt |= {self.card.classes[class_id] for class_id in examples.class_id if class_id != NO_PLANT}
        return WeedMap(
            map_frame=self.viewpoints.map_frame,
            field=self.field,
            has_boundary=self.has_boundary,
            seen=self.all_seen,
            unexplained=self.unexplained,
            drawn=self.drawn,
            error_m=self.absolute_error_m,
            weeds=self.weeds,
            species={name: i for i, name in enumerate(self.card.classes) if self.card.class_is_weed[i]},
            unlearnt=[name for name in self.card.classes if name not in learnt],
            grid=density.grid,
            counted_m2=density.counted_m2,
        )


def read_field_map(
    journal: Journal, state: JournalState, table: PlantTable | None = None, taught: TaughtField | None = None
) -> FieldMap:
    """Georeferences and labels the journal's detections, and applies the user's corrections to them.

    An earlier `table`, and what the answers `taught` it, save that work as far as they still hold.
    """
    manifest, corrections, viewpoints = state.manifest, state.corrections, state.viewpoints
    solution, views = viewpoints.pose_solution, viewpoints.views
    all_seen = _surely_seen(views.outlines, solution)
    traced = [shapely.Polygon(), *drawn_areas(corrections, "boundary", viewpoints)][-1]
    if (given := shapely.from_wkb(manifest["field_wkb"])) and traced:
        # A drawn boundary cannot have holes, so it takes those of the given one, such as ponds.
        traced = as_area(traced.difference(holes(given)))
    boundary = traced or given
    shapely.prepare(field := boundary or all_seen)
    if (filmed := as_area(field.intersection(all_seen))).is_empty:
        source = "The boundary drawn in `weedscout view`" if traced else manifest["settings"]["boundary"]
        raise ImageryError(f"{source}: none of the ground that was filmed lies inside it.")
    over_field = shapely.intersects(field, views.outlines)
    absolute_error_m = _pooled_radius_m(views.absolute_error_m[over_field])
    always = as_area(shapely.union_all(drawn_areas(corrections, "always_spray", viewpoints)))
    drawn = Drawn(
        no_spray=no_spray_ground(corrections, viewpoints, absolute_error_m), always_spray=always, boundary=traced
    )
    options = SprayOptions.of_run(manifest["settings"])

    if table is None or table.source != table_source(state):
        table = make_table(journal, state, as_area((given or all_seen).intersection(all_seen)), SAME_PLANT_SHARE)
    marked = None
    if table.card.describes_cells:
        marked = MarkedField.of(DescribedField.read(journal, viewpoints, manifest, field), corrections, viewpoints)
        table = replace(table, card=replace(table.card, classes=marked.names), source="")
    taught = TaughtField.of(table, state, taught)
    card, plants, green = taught.card, taught.plants(), taught.green
    green = green[are_inside(field, green.xy_m)]
    unexplained = as_area(unexplained_ground(green).intersection(filmed))
    if marked:
        plants = weedy_pieces(marked, viewpoints, manifest["settings"]["cell_m"])
        unexplained = as_area(filmed.difference(known_ground(marked)))
    in_field, is_weed = are_inside(field, plants.xy_m), card.class_is_weed[plants.class_id]
    is_near, may_count = _within_reach(field, plants, in_field, is_weed, absolute_error_m)
    return FieldMap(
        manifest=manifest,
        card=card,
        viewpoints=viewpoints,
        corrections=corrections,
        field=field,
        has_boundary=bool(boundary),
        drawn=drawn,
        options=options,
        rules=rules_of(options, Areas(**manifest.get("areas", {})), drawn, manifest),
        all_seen=all_seen,
        unexplained=unexplained,
        seen=as_area(filmed.difference(unexplained)) if unexplained else filmed,
        gsd_m=solution.scene.gsd_m(views.frames[over_field]),
        qualities=list(compress(table.qualities, over_field)),
        absolute_error_m=absolute_error_m,
        relative_error_m=_pooled_radius_m(views.relative_error_m[over_field]),
        plants=plants[is_near],
        in_field=in_field[is_near],
        weeds=Weeds.of(weeds := plants[may_count], views.absolute_error_m[weeds.view], in_field[may_count]),
        green=green,
        taught=taught,
        row_hint=row_hint(corrections, viewpoints),
        marked=marked,
    )


def _within_reach(
    field: shapely.Geometry, plants: Plants, in_field: np.ndarray, is_weed: np.ndarray, error_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns which plants may really touch the field, and which weeds a shift of the map could bring into it."""
    is_near, may_count, outside = in_field.copy(), in_field & is_weed, np.flatnonzero(~in_field)
    reach_m = plants[outside].radius_m + max(error_m, PLANTS_BEYOND_M)
    # Measuring a distance is slow, and most of the crop outside is plainly too far.
    is_possible = is_weed[outside] | are_inside(field.buffer(1.1 * reach_m.max(initial=0)), plants.xy_m[outside])
    outside, reach_m = outside[is_possible], reach_m[is_possible]
    outside_m = distances_outside_m(field, plants.xy_m[outside])
    is_near[outside] = outside_m < reach_m
    may_count[outside] = is_weed[outside] & (outside_m < error_m + PLANTS_BEYOND_M + MAX_SHIFT_M)
    return is_near, may_count


def _surely_seen(outlines: np.ndarray, solution: PoseSolution) -> shapely.Geometry:
    """Returns the ground that was certainly seen.

    Blocks of frames that share no tie points may have a gap between them although they touch on the map. If there are
    several blocks, each is therefore shrunk by its position error.
    """
    order = np.argsort(solution.view_block, kind="stable")
    blocks = np.split(order, np.flatnonzero(np.diff(solution.view_block[order])) + 1)
    margin_m = [np.median(solution.view_narrowest_error_m[rows]) if len(blocks) > 1 else 0.0 for rows in blocks]
    return shapely.union_all(
        shapely.buffer([shapely.union_all(outlines[rows]) for rows in blocks], np.negative(margin_m))
    )


def _pooled_radius_m(radii_m: np.ndarray) -> float:
    """Returns one 95% error radius for the whole map, from the radius of each frame.

    Each frame's error is taken to be a circular Gaussian, and the result is the 95% radius of their mixture.
    """
    candidates_m = np.linspace(radii_m.min(), radii_m.max(), 200)
    outside = (0.05 ** ((candidates_m[:, None] / np.maximum(radii_m, 1e-6)) ** 2)).mean(axis=1)
    return float(candidates_m[np.abs(outside - 0.05).argmin()])
