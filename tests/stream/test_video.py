import av
import numpy as np
import pytest

from testkit.media import GREEN, STREAMS, write
from weedscout.errors import ImageryError
from weedscout.stream.decoder import MissingIndexError, Video, read_standalone
from weedscout.stream.repair import repair


def number_shown(rgb):
    return int(np.packbits(rgb[32, 20:320:40, 0] > 128)[0])


def read(video, indices):
    return {picture.index: picture for job in video.jobs(indices) for picture in video.read(job)}


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("kind", STREAMS)
def test_any_frame_of_any_stream_is_the_right_picture(kind, suffix, tmp_path):
    video = Video(write(tmp_path / f"video{suffix}", kind))
    assert video.time_s == pytest.approx(np.arange(100) / 30, abs=1e-3)
    for wanted in ([0, 7, 19, 20, 28, 29, 30, 58, 60, 80, 99], [40], [61], [90]):
        pictures = read(video, wanted)
        assert {index: number_shown(picture.rgb) for index, picture in pictures.items()} == {n: n for n in wanted}
        assert all(np.abs(picture.rgb[96, 10:310].astype(int) - GREEN).max() < 12 for picture in pictures.values())


@pytest.mark.parametrize("kind", ["h264", "h264 open gop", "hevc 10 bit open gop"])
def test_a_keyframe_costs_one_packet_and_is_kept_as_it_was_coded(kind, tmp_path):
    video = Video(write(tmp_path / "video.mp4", kind))
    before = video.packets_decoded
    picture = read(video, [60])[60]
    assert video.packets_decoded - before == 1
    (kept := tmp_path / "kept.mp4").write_bytes(picture.standalone_mp4)
    assert np.array_equal(read_standalone(kept), picture.rgb)


def test_other_frames_cost_only_the_packets_before_them(tmp_path):
    video = Video(write(tmp_path / "video.mp4"))
    before = video.packets_decoded
    read(video, [42, 45])
    assert video.packets_decoded - before == 6


def test_time_is_presentation_time_when_frames_were_dropped(tmp_path):
    video = Video(write(tmp_path / "video.mp4", pts=lambda n: n + 45 * (n >= 50)))
    assert video.time_s[[49, 50]] == pytest.approx([49 / 30, 95 / 30])
    assert number_shown(read(video, [65])[65].rgb) == 65


def test_8k(tmp_path):
    video = Video(write(tmp_path / "video.mp4", "hevc", frames=2, size=(7680, 4320)))
    rgb = read(video, [1])[1].rgb
    assert (rgb.shape, number_shown(rgb)) == ((4320, 7680, 3), 1)
    assert rgb[2000, 4000] == pytest.approx(GREEN, abs=3)


def test_a_rotated_video_is_read_as_a_player_shows_it(tmp_path):
    video = Video(write(tmp_path / "video.mp4", rotation=90))
    assert video.size_px == (192, 320)
    assert number_shown(np.rot90(read(video, [5])[5].rgb, -1)) == 5


@pytest.mark.parametrize("kind", ["h264", "hevc"])
def test_frames_after_damage_are_withheld_until_the_next_keyframe(kind, tmp_path):
    path = write(tmp_path / "video.mp4", kind)
    with av.open(str(path)) as container:
        entry = container.streams.video[0].index_entries[40]
        start, size = entry.pos, entry.size
    content = bytearray(path.read_bytes())
    content[start + size // 3 : start + size] = bytes(size - size // 3)
    path.write_bytes(content)
    assert list(read(Video(path), [39, 40, 47, 59, 60])) == [39, 60]


@pytest.mark.parametrize("kind", ["h264", "h264 b-frames"])
def test_a_cut_video_with_its_index_in_front_gives_what_it_holds(kind, tmp_path):
    video = Video(cut(write(tmp_path / "video.mp4", kind, muxer={"movflags": "faststart"}), 0.5))
    assert 30 < len(video.time_s) < 70
    assert video.frames_lost == 100 - len(video.time_s)
    assert number_shown(read(video, [25])[25].rgb) == 25


@pytest.mark.parametrize("kind", ["h264", "hevc"])
@pytest.mark.parametrize("lender", [False, True], ids=["own parameter sets", "a sibling's"])
def test_a_video_without_its_index_is_rebuilt(kind, lender, tmp_path):
    path = cut(write(tmp_path / "video.mov", kind, extra=":repeat-headers=1" * (not lender), sound=True), 0.7)
    with pytest.raises(MissingIndexError):
        Video(path)
    siblings = [write(tmp_path / "other.mp4", kind, 3, (640, 384)), write(tmp_path / "same.mp4", kind, 3)]
    repair(path, tmp_path / "repaired.mp4", 30, siblings * lender)
    video = Video(tmp_path / "repaired.mp4")
    last = len(video.time_s) - 1
    assert last > 50 and video.time_s[last] == pytest.approx(last / 30)
    assert [number_shown(p.rgb) for p in read(video, [0, 23, 40, last]).values()] == [0, 23, 40, last]


def film_rough_ground(path, codec, size, frames):
    """Cameras do not code each row apart (wpp), which would give the picture's size away."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        options = {"preset": "superfast", "x265-params": "wpp=0:bframes=0:log-level=error"}
        stream = container.add_stream(codec, 30, options=options if codec == "libx265" else {"bf": "0"})
        stream.codec_context.width, stream.codec_context.height = size
        for _ in range(frames):
            rgb = rng.integers(60, 160, (size[1] // 4, size[0] // 4, 3), np.uint8).repeat(4, 0).repeat(4, 1)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_sibling_of_another_size_never_lends_its_parameter_sets(codec, tmp_path):
    sizes = (256, 128), (256, 192), (320, 128), (384, 256)
    siblings = {size: film_rough_ground(tmp_path / f"{size}.mp4", codec, size, 2) for size in sizes}
    for size in sizes:
        path = cut(film_rough_ground(tmp_path / "video.mp4", codec, size, 8), 0.8)
        others = [siblings[other] for other in sizes if other != size]
        with pytest.raises(ImageryError, match="same camera settings"):
            repair(path, tmp_path / "repaired.mp4", None, others)
        repair(path, tmp_path / "repaired.mp4", None, [*others, siblings[size]])
        assert Video(tmp_path / "repaired.mp4").size_px == size


@pytest.mark.parametrize("extra", ["", ":ref=3:cabac=0:subme=7:chroma-qp-offset=3", ":bitrate=3000:weightp=2"])
def test_a_video_from_x264_is_rebuilt_from_its_own_note_to_the_same_pixels(extra, tmp_path):
    path = write(tmp_path / "video.mp4", frames=34, size=(1280, 720), extra=extra)
    expected = read(Video(path), [0, 25])
    repair(cut(path, 0.9), tmp_path / "repaired.mp4", 30, [])
    rebuilt = read(Video(tmp_path / "repaired.mp4"), [0, 25])
    assert all(np.array_equal(rebuilt[index].rgb, expected[index].rgb) for index in (0, 25))


def test_a_playlist_cannot_name_another_file(tmp_path):
    write(tmp_path / "private.mp4")
    (tmp_path / "video.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(ImageryError, match="not a video"):
        Video(tmp_path / "video.mp4")
