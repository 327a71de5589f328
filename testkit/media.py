"""Writing small subtitle files, videos, tagged photos and mosaics."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import rasterio
import shapely
from PIL import ExifTags, Image

from weedscout.survey.demo.synthetic_field import GSD_M


def srt(cues, step_s=0.1):
    return "".join(f"{n + 1}\n00:00:{n * step_s:06.3f} --> 00:00:59,000\n{cue}\n\n" for n, cue in enumerate(cues))


GREEN = (52, 146, 61)

STREAMS = {
    "h264": ("libx264", "yuv420p", "keyint=20:min-keyint=20:bframes=0"),
    "h264 10 bit": ("libx264", "yuv420p10le", "keyint=20:min-keyint=20:bframes=0"),
    "h264 b-frames": ("libx264", "yuv420p", "keyint=20:min-keyint=20:bframes=3:b-adapt=0"),
    "h264 open gop": ("libx264", "yuv420p", "keyint=30:min-keyint=30:bframes=3:b-adapt=0:open-gop=1"),
    "h264 intra-refresh": ("libx264", "yuv420p", "keyint=20:bframes=0:intra-refresh=1"),
    "hevc": ("libx265", "yuv420p", "keyint=20:min-keyint=20:bframes=0:open-gop=0"),
    "hevc 10 bit open gop": ("libx265", "yuv420p10le", "keyint=30:min-keyint=30:bframes=4:b-adapt=0:open-gop=1"),
}


def write(
    path, kind="h264", frames=100, size=(320, 192), extra="", muxer=None, pts=lambda n: n, rotation=0, sound=False
):
    """Each frame shows its own number as eight black or white bars, above green and noise."""
    codec, pixel_format, parameters = STREAMS[kind]
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=muxer or {}) as container:
        parameters += ":scenecut=0" + extra + ":log-level=error" * (codec == "libx265")
        preset = "ultrafast" if size[0] > 4000 else "superfast"
        stream = container.add_stream(codec, rate=30, options={f"{codec[3:]}-params": parameters, "preset": preset})
        (stream.codec_context.width, stream.codec_context.height), stream.codec_context.pix_fmt = size, pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        audio = container.add_stream("pcm_s16le", rate=8000, layout="mono") if sound else None
        rgb = np.tile(np.uint8([GREEN] * size[0]), (size[1], 1, 1))
        for number in range(frames):
            rgb[:64, :320] = 255 * np.unpackbits(np.uint8(number)).repeat(40)[:, None]
            rgb[128:192, :320] = rng.integers(0, 256, (64, 320, 1))
            matrix = "ITU709" if size[1] >= 720 else "ITU601"
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=pixel_format, dst_colorspace=matrix)
            frame.pts, frame.time_base = pts(number), Fraction(1, 30)
            container.mux(stream.encode(frame))
            if audio:
                samples = av.AudioFrame.from_ndarray(rng.integers(-2, 70, (1, 267), np.int16), "s16", "mono")
                samples.sample_rate, samples.pts = 8000, 267 * number
                container.mux(audio.encode(samples))
        container.mux(stream.encode())
    return path


def attributes(prefix, **tags):
    return "".join(f' {prefix}:{name}="{value}"' for name, value in tags.items())


def elements(prefix, **tags):
    return "".join(f"<{prefix}:{name}>{value}</{prefix}:{name}>\n" for name, value in tags.items())


def makers_xmp(height_m, yaw_deg):
    """Gives each maker's tags for a camera that looks down, beside those of an airframe that heads elsewhere."""
    skydio, fraction = "drone-skydio", f"{round(height_m * 65536)}/65536"
    gimbal = {"GimbalYawDegree": yaw_deg, "GimbalPitchDegree": "-90.00", "GimbalRollDegree": "+0.00"}
    airframe, camera = {"Roll": 4, "Pitch": -7, "Yaw": 17}, {"Roll": 0, "Pitch": -90, "Yaw": yaw_deg}
    pix4d = {"Yaw": yaw_deg, "Pitch": 0, "Roll": 0}

    def resource(name, **tags):
        return f'<{skydio}:{name} rdf:parseType="Resource">{elements(skydio, **tags)}</{skydio}:{name}>'

    bodies = {
        "Autel": attributes("drone", RelativeAltitude=f"+{height_m}", FlightYawDegree=17, **gimbal) + ">",
        "older Autel": attributes("Camera", AboveGroundAltitude=height_m, **pix4d) + ">",
        "Parrot": ">"
        + elements("Camera", AboveGroundAltitude=fraction)
        + elements("drone-parrot", **{f"Camera{axis}Degree": angle for axis, angle in camera.items()}),
        "Skydio": ">"
        + elements(skydio, RelativeAltitude=height_m)
        + resource("CameraOrientationNED", **camera)
        + resource("VehicleOrientationNED", **airframe),
        "older Skydio": f"{attributes(skydio, RelativeAltitude=height_m)}>"
        f"<{skydio}:CameraOrientationNED{attributes(skydio, **camera)}/>"
        f"<{skydio}:VehicleOrientationNED{attributes(skydio, **airframe)}/>",
        "senseFly": attributes("Camera", GPSXYAccuracy=0.024, **pix4d) + attributes("sensefly", Height=height_m) + ">",
        "older senseFly": ">" + elements("sensefly", Height=height_m, Heading=yaw_deg, PitchAngle=0, RollAngle=0),
    }
    return {maker: f'<rdf:Description rdf:about=""{body}</rdf:Description>' for maker, body in bodies.items()}


def write_photo(path, image, xmp="", lon_lat_deg=(5.6, 52.5), second=0, make="DJI"):
    """Without a position, it has no GPS tags at all."""
    exif, tag = Image.Exif(), ExifTags.Base
    exif[tag.Make] = make
    exif[ExifTags.IFD.Exif] = {tag.FocalLengthIn35mmFilm: 24, tag.DateTimeOriginal: f"2026:05:20 10:30:{second:02}"}
    if lon_lat_deg:
        lon, lat = ((int(degrees), 0, degrees % 1 * 3600) for degrees in lon_lat_deg)
        exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: lat, 3: "E", 4: lon}
    path.parent.mkdir(exist_ok=True)
    image.save(path, quality=95, exif=exif, xmp=xmp.encode())
    return path


@dataclass(frozen=True)
class Mosaic:
    path: Path
    epsg = 32631

    def xy_m(self, xy_px):
        return np.array([600_000, 5_800_000]) + np.asarray(xy_px) * [GSD_M, -GSD_M]

    def box_m(self, *xyxy_px):
        return shapely.box(*self.xy_m(np.reshape(xyxy_px, (2, 2))).ravel())


def write_mosaic(path, pixels, gsd_m=GSD_M, band_names=None):
    west_m, north_m = (mosaic := Mosaic(path)).xy_m([0, 0])
    place = f"EPSG:{mosaic.epsg}", rasterio.Affine(gsd_m, 0, west_m, 0, -gsd_m, north_m)
    with rasterio.open(path, "w", "GTiff", *pixels.shape[1::-1], pixels.shape[2], *place, pixels.dtype) as file:
        file.write(pixels.transpose(2, 0, 1))
        if band_names:
            file.descriptions = band_names
    return mosaic
