"""Computes the bundle adjustment's priors: the logged poses, the telemetry's usual errors, and smooth ground."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weedscout.geo.alignment.least_squares import ResidualBlock
from weedscout.geo.alignment.parameters import DRIFT_KNOT_S, Bias, Parameters
from weedscout.geo.rotations import between
from weedscout.geo.telemetry_poses import TelemetryPoses

ROBUST_BEYOND_SDS = 3.0
READOUT_SD_S = 0.02  # drone cameras take from 0 to about 60 ms to read out a frame
STEADY_WITHIN = 0.25  # as a share of the speed
UNKNOWN_LAG_SD_S = 1.0  # as when a live feed's delay was not found
MOST_FRAMES = 2 / 3
RADIUS_95_SDS = 2.45  # the radius, in standard deviations, that holds 95% of a circular Gaussian


@dataclass(frozen=True)
class Gnss:
    """Models a receiver's error east, north and up, by its standard deviation and its correlation time."""

    sd_m: tuple[float, float, float]
    memory_s: tuple[float, float, float]
    shared_sd_m: float  # east and north, between drone and sprayer; no amount of flying averages it out
    max_slip_m: float  # the most that the error changes between two passes, even if an RTK fix falls to float

    @property
    def error_95_m(self) -> float:
        return float(RADIUS_95_SDS * np.hypot(self.sd_m[0], self.shared_sd_m))


# Heights are above take-off, and often from a barometer even with RTK.
GNSS = {
    "rtk": Gnss(sd_m=(0.02, 0.02, 0.3), memory_s=(8, 8, 120), shared_sd_m=0.025, max_slip_m=1.2),
    # The drone had a fix, so the flight agrees with itself; but its base may be metres from the sprayer's.
    "own rtk": Gnss(sd_m=(1.0, 1.0, 0.2), memory_s=(1e6, 1e6, 400), shared_sd_m=0.7, max_slip_m=1.2),
    "standard": Gnss(sd_m=(1.0, 1.0, 0.7), memory_s=(200, 200, 400), shared_sd_m=0.7, max_slip_m=3.0),
}


def telemetry_residuals(
    parameters: Parameters, telemetry: TelemetryPoses, frames: np.ndarray, heading_holds: np.ndarray
) -> Iterator[ResidualBlock]:
    """Yields the residuals between the adjusted and the logged poses: position, then tilt, then heading."""
    poses, recording = parameters.scene.poses[frames], telemetry.recording[frames]
    columns, bias, ones = parameters.pose_columns(frames), parameters.bias[recording], np.ones(len(frames))

    knots, weights = parameters.knots(frames)
    velocity_m_s = telemetry.velocity_m_s[frames] * [1, 1, 0]
    for rows in (recording == number for number in np.unique(recording)):
        velocity_m_s[rows] = _steadied(velocity_m_s[rows], telemetry.lag_sd_s[frames[rows]].max())
    drift_m = np.einsum("nk,nki->ni", weights, parameters.drift_m[knots])
    misfit_m = poses.position_m - telemetry.poses.position_m[frames] - velocity_m_s * bias[:, [Bias.LAG_S]] + drift_m
    lag_column, drift_columns = parameters.bias_columns(recording, Bias.LAG_S), parameters.drift_columns(knots)
    level_columns = np.c_[columns[:, :2], lag_column, drift_columns[..., 0], drift_columns[..., 1]]
    for axis, way in enumerate(telemetry.jitter_axes(frames).swapaxes(0, 1)):
        yield ResidualBlock(
            (misfit_m[:, :2] * way).sum(axis=1),
            level_columns,
            np.c_[way, -(velocity_m_s[:, :2] * way).sum(axis=1), weights * way[:, :1], weights * way[:, 1:]],
            telemetry.jitter_m[frames, axis],
        )
    up_columns = np.c_[columns[:, 2], drift_columns[..., 2]]
    yield ResidualBlock(misfit_m[:, 2], up_columns, np.c_[ones, weights], telemetry.jitter_m[frames, 2])

    # A gimbal levels itself by gravity, so its tilt is compared as the vertical seen from the camera, whatever the yaw.
    tilt_rad = (poses.rotation - telemetry.poses.rotation[frames])[:, 2, :2] - bias[
        :, [Bias.TILT_X_RAD, Bias.TILT_Y_RAD]
    ]
    # Some gimbals hold far steadier than others, and enough images show how steady this one was.
    shakiness_rad = min(2 * np.median(np.abs(tilt_rad)), 0.1) if len(frames) >= 10 else 0
    for axis, name in enumerate([Bias.TILT_X_RAD, Bias.TILT_Y_RAD]):
        yield ResidualBlock(
            tilt_rad[:, axis],
            np.c_[columns[:, 3:5], parameters.bias_columns(recording, name)],
            np.c_[poses.rotation[:, 1, axis], -poses.rotation[:, 0, axis], -ones],
            np.maximum(np.radians(np.where(telemetry.has_tilt[frames], 0.25, 0.4)), shakiness_rad),
        )

    yaw_rad = between(telemetry.poses.rotation[frames], poses.rotation)[:, 2] - bias[:, Bias.YAW_RAD]
    yield ResidualBlock(
        np.where(heading_holds[frames], yaw_rad, 0),
        np.c_[columns[:, 5], parameters.bias_columns(recording, Bias.YAW_RAD)],
        np.c_[ones, -ones * heading_holds[frames]],
        np.radians(np.where(heading_holds[frames], 1.0, 180)),
    )


def _steadied(velocity_m_s: np.ndarray, lag_sd_s: float) -> np.ndarray:
    """Returns one velocity for all the frames of a steady line, and otherwise each frame's own.

    Only a real change of course or speed shows the lag, so noise must not pass for one. Nor may a few frames if the lag
    is unknown, since their velocities were then logged at other moments, such as a hover before the line.
    """
    mean_m_s, median_m_s = velocity_m_s.mean(axis=0), np.median(velocity_m_s, axis=0)
    if np.linalg.norm(velocity_m_s.std(axis=0)) < STEADY_WITHIN * np.linalg.norm(mean_m_s):
        return mean_m_s
    is_usual = np.linalg.norm(velocity_m_s - median_m_s, axis=1) < STEADY_WITHIN * np.linalg.norm(median_m_s)
    if lag_sd_s > UNKNOWN_LAG_SD_S and is_usual.mean() >= MOST_FRAMES:
        return median_m_s
    return velocity_m_s


def drift_residuals(
    parameters: Parameters, telemetry: TelemetryPoses, knots: np.ndarray, gnss: Gnss
) -> Iterator[ResidualBlock]:
    """Yields residuals that make the GNSS drift a Gauss-Markov process through the sorted `knots` of each recording.

    The process restarts wherever an RTK fix is gained or lost.
    """
    before, ordinary = np.roll(knots, 1), GNSS["standard"]
    is_lost = parameters.knots_without_fix(telemetry) & (gnss is not ordinary)
    follows = (before < knots) & (parameters.knot_recording[before] == parameters.knot_recording[knots])
    for axis, (sd_m, memory_s) in enumerate(zip(gnss.sd_m, gnss.memory_s, strict=True)):
        loose = is_lost & (axis < 2)
        knot_sd_m = np.where(loose[knots], np.hypot(ordinary.sd_m[axis], ordinary.shared_sd_m), sd_m)
        steps = np.abs(knots - before) * DRIFT_KNOT_S / np.where(loose[knots], ordinary.memory_s[axis], memory_s)
        correlation = np.where(follows & (loose[knots] == loose[before]), np.exp(-steps), 0)
        yield ResidualBlock(
            parameters.drift_m[knots, axis] - correlation * parameters.drift_m[before, axis],
            np.c_[parameters.drift_columns(knots)[:, axis], parameters.drift_columns(before)[:, axis]],
            np.c_[np.ones(len(knots)), -correlation],
            knot_sd_m * np.sqrt(1 - correlation**2),
        )


def height_bias_residuals(parameters: Parameters, knots: np.ndarray, gnss: Gnss, scale_weight: float) -> ResidualBlock:
    """Returns residuals that hold the mean drift in height near zero.

    The drift's own residuals are robust. Alone, they would let the whole flight rise to make up for a wrong lens.
    """
    bias_m = parameters.drift_m[knots, 2]
    sd_m = np.hypot(gnss.sd_m[2], bias_m / 2) * np.sqrt(len(knots)) / scale_weight
    return ResidualBlock(bias_m, parameters.drift_columns(knots)[:, 2:], np.ones(1), sd_m)


def bias_residuals(parameters: Parameters, telemetry: TelemetryPoses, scale_weight: float) -> ResidualBlock:
    """Returns residuals that hold each recording's biases near zero."""
    cameras = parameters.scene.cameras
    starts = parameters.scene.first_frame(np.arange(len(cameras)))
    logs_tilt = np.logical_or.reduceat(telemetry.has_tilt, starts)
    sd = np.empty_like(parameters.bias)
    sd[:, Bias.LAG_S], sd[:, Bias.YAW_RAD] = telemetry.lag_sd_s[starts], np.radians(4)
    sd[:, Bias.TILT_X_RAD] = np.radians(1)
    sd[:, Bias.TILT_Y_RAD] = np.radians(np.where(logs_tilt, 1, 15))
    sd[:, Bias.LOG_FOCAL] = [camera.focal_sd / scale_weight for camera in cameras]
    sd[:, [Bias.K1, Bias.K2]] = [(1e-4, 1e-4) if camera.is_calibrated else (0.05, 0.02) for camera in cameras]
    sd[:, Bias.READOUT_S] = READOUT_SD_S
    columns = parameters.bias_columns(np.arange(len(cameras)), *Bias).reshape(-1, 1)
    return ResidualBlock(parameters.bias.ravel(), columns, np.ones(1), sd.ravel())


def relief_residuals(
    parameters: Parameters, nodes: np.ndarray, frames: np.ndarray, scale_weight: float
) -> Iterator[ResidualBlock]:
    """Yields residuals that keep the ground at the sorted `nodes` near take-off height, and neither steep nor bent."""
    scene, terrain = parameters.scene, parameters.scene.terrain
    heights_m, (rows, columns) = terrain.relief.heights_m, terrain.relief.heights_m.shape
    level_sd_m = terrain.datum_sd_m if terrain.model else 0.4 + 0.02 * np.median(scene.clearance_m(frames))
    level_sd_m = np.hypot(level_sd_m, heights_m.take(nodes).mean() / 2)  # a wrong level may be very wrong
    level_sd_m *= np.sqrt(len(nodes)) / scale_weight  # together they weigh as one measurement
    level_m = np.full(len(nodes), heights_m.take(nodes).mean())  # the mean alone, or hills would be pressed flat
    yield ResidualBlock(level_m, parameters.relief_columns(nodes)[:, None], np.ones(1), level_sd_m)

    # A terrain model leaves only its datum and a slight tilt to be found.
    slope_sd, bend_sd = (0.003, 0.001) if terrain.model else (0.06, 0.015)
    # A shorter focal length flattens every hill. The tolerance scales with it, so that smoothness favours no lens.
    recording = scene.recording[frames[:1]]
    focal_column = parameters.bias_columns(recording, Bias.LOG_FOCAL)
    spacing_m = terrain.relief.spacing_m * np.exp(parameters.bias[recording[0], Bias.LOG_FOCAL])
    for stencil, sd in (([1, -1], slope_sd), ([1, -2, 1], bend_sd)):
        for stride, place, limit in ((columns, nodes // columns, rows), (1, nodes % columns, columns)):
            runs = nodes[place + len(stencil) <= limit, None] + stride * np.arange(len(stencil))
            runs = runs[np.isin(runs, nodes).all(axis=1)]
            step_m = heights_m.take(runs) @ stencil
            # Where the ground has turned out to be hilly, the prior is loosened to the roughness found.
            roughness_m = 1.5 * np.sqrt(np.mean(step_m**2)) if len(runs) and not terrain.model else 0
            yield ResidualBlock(
                step_m,
                np.c_[parameters.relief_columns(runs), focal_column.repeat(len(runs))],
                np.c_[np.tile(stencil, (len(runs), 1)), -step_m],
                max(sd * spacing_m, roughness_m),
            )
