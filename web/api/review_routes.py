"""The routes that correct a run, and teach it its crop."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Depends, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from weedscout.survey.options.wording import plainly
from weedscout.survey.review.replies import ListedCorrection, Plant, PlantBox
from weedscout.survey.review.session import MAX_CORNERS, MAX_SHEET
from weedscout.survey.store.corrections import Area, Label
from weedscout.web.api.mark_routes import mark_routes
from weedscout.web.api.shared_types import UNFILTERED, Lat, Lon
from weedscout.web.jobs import Strict
from weedscout.web.runs.replies import RunState, TeachingStatus
from weedscout.web.runs.run_session import RunSession


class Box(Strict):
    lon: Lon
    lat: Lat
    sides_m: list[float]


class Answer(Strict):
    kind: Literal["plant"]
    lon: Lon
    lat: Lat
    label: Label
    species: str = ""
    sides_m: list[float] | None = Field(
        default=None, description="The plant's box, as it was listed. Leave it out to add a missed plant."
    )
    alike: list[Box] = Field(default=[], max_length=MAX_SHEET, description="Other plants that get the same answer.")
    is_spot_check: bool = False


class CropRows(Strict):
    kind: Literal["rows"]
    row: list[tuple[Lon, Lat]] = Field(default=[], max_length=2, description="Two points on one row.")
    spacing_m: float | None = None
    has_rows: bool = True


class Drawing(Strict):
    kind: Area
    corners: list[tuple[Lon, Lat]] = Field(max_length=MAX_CORNERS)


class Mark(Strict):
    kind: Literal["control"]
    lon: Lon
    lat: Lat
    surveyed_lon: Lon
    surveyed_lat: Lat


def review_routes(session_of: Callable[[str], RunSession]) -> APIRouter:
    router = APIRouter()
    Session = Annotated[RunSession, Depends(session_of)]

    @router.get("/questions", response_model=list[UNFILTERED])
    def list_questions(session: Session, count: Annotated[int, Query(ge=1, le=1000)] = 100) -> list[Plant]:
        return session.review.questions(count)

    @router.get("/alike", response_model=list[UNFILTERED])
    def list_alike(
        session: Session, lon: Lon, lat: Lat, count: Annotated[int, Query(ge=1, lt=MAX_SHEET)] = 11
    ) -> list[Plant]:
        """Returns unanswered plants that look like the one that was listed at this position."""
        return session.review.alike(PlantBox(lon=lon, lat=lat, sides_m=[]), count)

    @router.get("/spot-checks", response_model=list[UNFILTERED])
    def list_spot_checks(session: Session, count: Annotated[int, Query(ge=1, le=1000)] = 60) -> list[Plant]:
        """Returns plants that were drawn at random. Their answers measure how often the map is right."""
        return session.review.spot_checks(count)

    @router.post("/refit", response_model=UNFILTERED)
    def refit(session: Session) -> RunState:
        """Lets the answers so far teach the map that is shown. The run's files are not written."""
        session.review.refit()
        return session.state()

    @router.get("/corrections", response_model=list[UNFILTERED])
    def list_corrections(session: Session) -> list[ListedCorrection]:
        return session.review.corrections()

    @router.post("/corrections", status_code=201, response_model=UNFILTERED)
    def correct(
        session: Session, correction: Annotated[Answer | CropRows | Drawing | Mark, Body(discriminator="kind")]
    ) -> ListedCorrection:
        """Stores a correction at once. The run's files are updated by the next `apply`, plan or download."""
        if isinstance(correction, Drawing):
            return session.review.draw(correction.kind, correction.corners)
        if isinstance(correction, CropRows):
            if not correction.has_rows:
                return session.review.no_rows()
            return session.review.set_rows(correction.row, correction.spacing_m)
        if isinstance(correction, Mark):
            return session.review.mark(correction.lon, correction.lat, correction.surveyed_lon, correction.surveyed_lat)
        if correction.sides_m is None:
            return session.review.add(correction.lon, correction.lat, correction.label, correction.species)
        plant = PlantBox(lon=correction.lon, lat=correction.lat, sides_m=correction.sides_m)
        plant["is_spot_check"] = correction.is_spot_check
        alike = [PlantBox(lon=box.lon, lat=box.lat, sides_m=box.sides_m) for box in correction.alike]
        return session.review.answer([plant, *alike], correction.label, correction.species)

    @router.delete("/corrections/{number}", response_model=UNFILTERED)
    def undo(session: Session, number: int) -> ListedCorrection:
        return session.review.undo(number)

    @router.post("/corrections/{number}/restore", status_code=201, response_model=UNFILTERED)
    def restore(session: Session, number: int) -> ListedCorrection:
        """Restores a correction that was just undone."""
        return session.review.restore(number)

    @router.post("/labels", response_class=StreamingResponse)
    def get_labels(session: Session) -> StreamingResponse:
        """Returns the user's answers as a zipped YOLO data set."""
        return StreamingResponse(session.labels(), media_type="application/zip")

    @router.post("/teaching", status_code=202, response_model=UNFILTERED)
    def start_teaching(session: Session, forget: bool = False) -> TeachingStatus:
        """Starts to write taught.wsm, detecting the plants again if need be. With `forget`, undoes all teaching."""
        with session.review.alone():
            session.teaching.start(forget)
        return session.teaching.status

    @router.get("/teaching", response_model=UNFILTERED)
    def follow_teaching(session: Session) -> TeachingStatus:
        status = session.teaching.status
        return status | {"error": plainly(status["error"])} if "error" in status else status

    router.include_router(mark_routes(session_of))
    return router
