"""Analysing one frame's pixels. That needs no other frame, so any thread or machine can do it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
import simplejpeg

from weedscout.geo.alignment.features import Features, find_features
from weedscout.images import Pyramid
from weedscout.models.detections import Detections
from weedscout.models.inference.detector import Detector
from weedscout.notices import Cause
from weedscout.stream.picture import Picture
from weedscout.stream.recording import Recording
from weedscout.survey.analysis.balance import balanced
from weedscout.survey.analysis.chips import with_chips
from weedscout.survey.analysis.quality import Quality, assess

PREVIEW_SIDE_PX = 1600
THUMBNAIL_STEP_PX = 16
# No plants are sought in a frame that is this many times coarser than the model's limit. The factor exceeds any error
# of scale with which a frame result still counts.
FAR_TOO_COARSE = 1.5
RIM_M = 0.08  # A plant this near the edge of the searched area is cut off, so another frame must cover it.


@dataclass(frozen=True, eq=False)
class FrameRequest:
    index: int
    search_xyxy_px: np.ndarray
    gsd_m: float


@dataclass(frozen=True, eq=False)
class FrameResult:
    request: FrameRequest
    fault: Cause | None  # why the frame cannot be used
    detections: Detections = field(default_factory=Detections.empty)
    green: Detections = field(default_factory=Detections.empty)  # vegetation that no detection explains
    features: Features = field(default_factory=Features.empty)
    legible_px: shapely.Geometry | None = None  # the usable part of the picture; None if all of it is usable
    thumbnail_jpeg: bytes = b""
    chips_jpeg: bytes = b""  # of the first few detections
    quality: Quality = field(default_factory=Quality)

    def counted_px(self) -> shapely.Geometry:
        """Returns the part of the picture in which ground counts as seen."""
        searched = shapely.box(*self.request.search_xyxy_px)
        rim_px = min(RIM_M / self.request.gsd_m, searched.area**0.5 / 25)
        searched = searched if self.legible_px is None else searched.intersection(self.legible_px)
        return searched.buffer(-rim_px, join_style="mitre")


@dataclass(frozen=True)
class EncodedFrame:
    """A frame's picture, encoded as a file for the run's `frames` folder."""

    suffix: str
    content: bytes


AnalysedFrame = tuple[FrameResult, EncodedFrame | None]


def analyse_frames(recording: Recording, requests: Sequence[FrameRequest], detector: Detector) -> list[AnalysedFrame]:
    """Decodes and analyses the requested frames, in order. A frame that cannot be decoded is reported as damaged."""
    by_index = {request.index: request for request in requests}
    analysed = {
        picture.index: analyse_picture(picture, by_index[picture.index], recording.kind, detector)
        for picture in recording.frames.read(list(by_index))
    }
    return [analysed.get(r.index) or (FrameResult(r, Cause.DAMAGED), None) for r in requests]


def analyse_picture(picture: Picture, request: FrameRequest, kind: str, detector: Detector) -> AnalysedFrame:
    pyramid = Pyramid(picture.rgb)
    result = _frame_result(picture, pyramid, request, kind, detector)
    return result, None if result.fault is Cause.NO_DATA else _encode(picture, pyramid, kind == "video")


def _frame_result(
    picture: Picture, pyramid: Pyramid, request: FrameRequest, kind: str, detector: Detector
) -> FrameResult:
    assessment = assess(picture, (detector.card.gsd_m or 0) / request.gsd_m)
    if assessment.fault:
        return FrameResult(request, assessment.fault)
    parts = [part for part in (picture.shown_px, assessment.part_px) if part is not None]
    legible_px = shapely.intersection_all(parts) if parts else None
    features = Features.empty() if kind == "mosaic" else find_features(pyramid, kind == "video")
    result = FrameResult(
        request,
        None,
        features=features,
        legible_px=legible_px,
        # The colour is not subsampled, because a plant is only a few pixels wide.
        thumbnail_jpeg=_jpeg(pyramid.reduced(THUMBNAIL_STEP_PX), quality=85, colours="444"),
        quality=assessment.quality,
    )
    if detector.card.describes_cells:  # That is done once the poses are known, so that no ground is described twice.
        return result
    if request.gsd_m > FAR_TOO_COARSE * (detector.card.max_gsd_m or np.inf):
        # The features can still reveal the true scale. If that proves fine enough, the frame is analysed again.
        return result
    return searched(result, picture, kind, detector)


def searched(result: FrameResult, picture: Picture, kind: str, detector: Detector) -> FrameResult:
    """Returns the frame result with this detector's plants, their chips, and the green that they leave unexplained."""
    rgb, gsd_m, window_px = balanced(picture.rgb), result.request.gsd_m, result.request.search_xyxy_px
    yuv = picture.yuv if rgb is picture.rgb else None
    found = detector.detect(rgb, gsd_m, window_px, kind == "video", yuv, with_faint=True)
    found, chips_jpeg = with_chips(rgb, found, detector.card, gsd_m)
    return replace(
        result, detections=found, green=detector.unexplained(rgb, found, gsd_m, window_px), chips_jpeg=chips_jpeg
    )


def _encode(picture: Picture, pyramid: Pyramid, is_video: bool) -> EncodedFrame:
    if picture.standalone_mp4:
        return EncodedFrame(".mp4", picture.standalone_mp4)
    rgb = picture.rgb if is_video else pyramid.reduced(-(-max(pyramid.size_px) // PREVIEW_SIDE_PX))
    return EncodedFrame(".jpg", _jpeg(rgb, quality=92))


def _jpeg(rgb: np.ndarray, quality: int, colours: str = "420") -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), quality, colorsubsampling=colours, fastdct=False)
