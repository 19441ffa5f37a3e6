"""`fl.video` against PyAV, decoding from the start."""

import functools
import http.server
import io
import struct
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest

import feedline as fl

av = pytest.importorskip("av")
FRAMES = 40
GOP = {"g": "12", "bf": "3", "sc_threshold": "0", "b_strategy": "0"}
X265 = {"x265-params": "keyint=12:min-keyint=12:bframes=3:b-adapt=0:log-level=none:pools=none"}


def written(container="mp4", codec="libx264", options=GOP, pixels="yuv420p", pace=1, edit=None, **muxing):
    texture = np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    with av.open(file := io.BytesIO(), "w", container, options=muxing) as out:
        stream = out.add_stream(codec, 25, options=dict(options), width=64, height=48, pix_fmt=pixels)
        packets = []
        for at in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(texture[at // 2 :, at:][:48, :64].copy(), "rgb24")
            frame.pts, frame.time_base = at**pace, Fraction(1, 25)
            packets += stream.encode(frame)
        packets += stream.encode()
        out.mux(edit(packets) if edit else packets)
    return file.getvalue()


def without_times(packets):
    """As `ffmpeg -c copy` leaves a raw stream."""
    for at, packet in enumerate(packets):
        packet.pts = packet.dts = at
    return packets


def trimmed(packets):
    """Frames before time 0 are left out by an edit list."""
    for packet in packets:
        packet.pts, packet.dts = packet.pts - 5, packet.dts - 5
    return packets


def spliced(packets):
    """The second group is stamped later than the third."""
    for packet in packets[12:24]:
        packet.pts += 100
    return packets


OPEN = GOP | {"x264-params": "open-gop=1"}
KINDS = {
    "B-frames": {},
    "no B-frames": {"options": GOP | {"bf": "0"}},
    "open groups": {"options": OPEN},
    "variable rate": {"pace": 2},
    "10 bits": {"pixels": "yuv420p10le"},
    "fragments": {"movflags": "frag_keyframe+empty_moov"},
    "made-up times": {"edit": without_times},
    "made-up times in open groups": {"options": OPEN, "edit": without_times},
    "edit list": {"edit": trimmed},
    "clock that jumps back": {"options": GOP | {"bf": "0"}, "edit": spliced},
    "starts between key frames": {"container": "matroska", "edit": lambda packets: packets[3:]},
    "starts in an open group": {
        "container": "matroska",
        "options": OPEN | {"g": "10"},
        "edit": lambda packets: packets[[at for at, p in enumerate(packets) if p.is_keyframe][1] :],
    },
    "intra refresh": {"options": GOP | {"intra-refresh": "1"}},
    "HEVC": {"codec": "libx265", "options": X265},
    "Matroska": {"container": "matroska", "pace": 2},
    "transport stream": {"container": "mpegts"},
    "raw": {"container": "h264", "options": OPEN},
    "AVI": {"container": "avi"},
    "MPEG-4 AVI": {"container": "avi", "codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
    "MPEG-2": {"container": "mpeg", "codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "VP8": {"container": "webm", "codec": "libvpx", "options": {"g": "12"}},
    "VP9": {"container": "webm", "codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "AV1": {"codec": "libsvtav1", "options": {"g": "12", "preset": "12"}},
}


CONTAINERS = {
    "live WebM": {"container": "webm", "codec": "libvpx", "options": {}, "live": "1"},
    "M2TS": {"container": "mpegts", "mpegts_m2ts_mode": "1"},
    "FLV": {"container": "flv"},
    "IVF": {"container": "ivf", "codec": "libvpx", "options": {}},
    "Ogg": {"container": "ogg", "codec": "libvpx", "options": {}},
    "WMV": {"container": "asf", "codec": "wmv2", "options": {}},
    "DVD": {"container": "vob", "codec": "mpeg2video", "options": {}},
    "GIF": {"container": "gif", "codec": "gif", "options": {}, "pixels": "rgb8"},
    "Y4M": {"container": "yuv4mpegpipe", "codec": "rawvideo", "options": {}},
}


@functools.cache
def file_of(kind):
    return written(**(KINDS | CONTAINERS)[kind])


def by_pyav(data, stream=0):
    with av.open(io.BytesIO(data)) as file:
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in file.decode(video=stream)])


def assert_like_pyav(data, picks, stream=0):
    expected = by_pyav(data, stream)
    assert fl.video.count(data, stream=stream) == len(expected)
    np.testing.assert_array_equal(fl.video.decode(data, stream=stream), expected, strict=True)
    for frames in picks:
        frames = np.array(frames) % len(expected)
        assert np.array_equal(fl.video.decode(data, frames, stream=stream), expected[frames]), frames


@pytest.mark.parametrize("kind", KINDS)
def test_any_frames_are_pyavs(kind):
    assert_like_pyav(file_of(kind), [*range(8, 27), -1, [38, 2, 2, 23, 13], range(5, 30, 3)])


@pytest.mark.slow
def test_real_files_and_their_streams(shared):
    paths = sorted((shared / "formats/video").glob("*.mp4"))
    assert len(paths) == 4
    for path in paths:
        assert_like_pyav(path.read_bytes(), [[-2, 7]])
    several = (shared / "formats/video/nasa_13013.mp4").read_bytes()
    assert fl.video.decode(several, 3, stream=1).shape == (270, 480, 3)
    with pytest.raises(fl.DataError, match="2 video streams, so it has no number 2"):
        fl.video.count(several, stream=2)


def test_packets_that_a_clip_does_not_need_are_not_decoded():
    data, expected = bytearray(file_of("B-frames")), by_pyav(file_of("B-frames"))
    with av.open(io.BytesIO(data)) as file:
        packets = [(packet.pos, packet.size) for packet in file.demux() if packet.size]
    for at, size in packets[1:12] + packets[24:]:
        data[at : at + size] = b"\xff" * size
    ds = fl.from_sequence([bytes(data)], "bytes[]")
    np.testing.assert_array_equal(
        ds.map(lambda x: fl.video.decode(x, range(14, 22))).first(), expected[14:22]
    )
    assert ds.map(lambda x: fl.video.decode(x).shape).first() == (FRAMES, 48, 64, 3)
    with pytest.raises(fl.DataError, match="cannot decode the video"):
        ds.map(lambda x: fl.video.decode(x, [25])).first()


def test_a_garbled_frame_is_not_concealed():
    data = bytearray(file_of("B-frames"))
    with av.open(io.BytesIO(data)) as file:
        key = [packet for packet in file.demux() if packet.is_keyframe][1]
    data[key.pos + key.size // 2 : key.pos + key.size] = bytes(key.size - key.size // 2)
    assert len(by_pyav(data)) == FRAMES
    with pytest.raises(fl.DataError, match="a frame is garbled"):
        fl.video.decode(bytes(data), [15])


def test_a_random_clip_starts_anywhere_and_shares_one_crop():
    data, frames = file_of("B-frames"), by_pyav(file_of("B-frames"))

    def clip(x):
        whole = fl.video.random_clip(x, 4, stride=12)
        return whole, fl.image.random_flip(fl.image.random_crop(whole, 47, 64))

    ds = fl.from_sequence([data] * 30, "bytes[]").map(clip)
    assert ds.spec == ("uint8[4, height, width, 3]", "uint8[4, 47, 64, 3]")
    starts = set()
    for whole, cropped in ds:
        starts |= {next(start for start in range(4) if np.array_equal(whole, frames[start::12][:4]))}
        assert any(
            np.array_equal(cropped, whole[:, top : top + 47, ::step]) for top in (0, 1) for step in (1, -1)
        )
    assert starts == {0, 1, 2, 3}


@pytest.mark.parametrize("crop", [lambda x: fl.image.random_crop(x, 9, 30), lambda x: x[:, 40:, 70:]])
def test_a_crop_that_the_decoder_makes_is_the_same(crop):
    ds = fl.from_sequence([file_of("B-frames")] * 3, "bytes[]").map(
        lambda x: crop(fl.video.random_clip(x, 2))
    )
    np.testing.assert_array_equal(list(ds), list(ds.with_options(optimize=False)), strict=True)


def test_a_short_video_can_be_left_out_or_repeated():
    ds = fl.from_sequence([file_of("B-frames"), file_of("edit list")], "bytes[]")
    with pytest.raises(fl.DataError, match=r"(?s)spans 37 frames, but the video has only 35.*element 1"):
        list(ds.map(lambda x: fl.video.random_clip(x, 10, stride=4)))
    assert len(list(ds.filter(lambda x: fl.video.count(x) >= 37))) == 1
    repeated = ds.map(lambda x: fl.video.decode(x, np.arange(50) % fl.video.count(x)))
    assert [len(each) for each in repeated] == [50, 50]


@pytest.mark.parametrize(
    "kind", ["B-frames", "fragments", "Matroska", "transport stream", "AVI", "MPEG-2", *CONTAINERS]
)
def test_a_cut_file_is_refused(kind):
    data = file_of(kind)
    assert fl.video.count(data) == FRAMES
    for size in range(0, len(data) - 400, len(data) // 17 | 1):
        with pytest.raises(fl.DataError, match="cannot decode the video"):
            fl.video.decode(data[:size], [0])


def test_an_edit_list_that_leaves_no_frame_is_refused():
    at = (data := file_of("B-frames")).index(b"elst") + 16  # Where in the stream the edit starts.
    with pytest.raises(fl.DataError, match="it has no frames"):
        fl.video.decode(data[:at] + b"\x7f" + data[at + 1 :])


def test_bad_records_are_named_or_skipped(tmp_path):
    good = file_of("B-frames")
    (path,) = fl.write_tfrecords(
        tmp_path / "a.tfrecords", [{"v": v} for v in (good, good[:-900], b"?", good)]
    )

    def clips(on_error):
        return list(fl.read_tfrecords(path, on_error=on_error).map(lambda x: fl.video.decode(x["v"], [3])))

    with pytest.raises(fl.DataError, match="cut short") as caught:
        clips("raise")
    assert (caught.value.record, caught.value.feature) == (1, "v")
    np.testing.assert_array_equal(clips("skip"), [by_pyav(good)[[3]]] * 2)


def test_absurd_sizes_are_refused():
    with pytest.raises(fl.DataError, match="cannot decode the video"):
        fl.video.decode(b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n" + bytes(99))
    data = bytearray(file_of("B-frames"))
    struct.pack_into(">II", data, data.index(b"stsz") + 8, 1, 2**31 - 1)  # That many frames of one byte.
    with pytest.raises(fl.DataError, match="cannot decode the video"):
        fl.video.decode(bytes(data))
    with pytest.raises(fl.DataError, match="beyond the limit of 4,294,967,296 bytes"):
        fl.video.decode(file_of("B-frames"), np.zeros(500_000, int))


def test_playlists_and_scripts_are_never_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes(file_of("transport stream"))
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/a.ts"
        playlist = (
            "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        )
        try:
            for text in (
                "ffconcat version 1.0\nfile a.ts\n",
                *map(playlist.format, ("a.ts", url)),
                "a.ts",
                url,
            ):
                with pytest.raises(fl.DataError, match="never followed"):
                    fl.video.decode(text.encode())
        finally:
            server.shutdown()
    assert not asked


def test_mistakes(monkeypatch):
    data = file_of("B-frames")
    with pytest.raises(fl.DataError, match="no frame 40 in a video of 40"):
        fl.video.decode(data, [0, 40])
    with pytest.raises(fl.ArgumentError, match="numbers of frames, not float64"):
        fl.video.decode(data, [0.5])
    with pytest.raises(fl.ShapeError, match=r"one file, not bytes\[2\]"):
        fl.video.count([data, data])
    assert fl.video.decode(data, []).shape == (0, 48, 64, 3)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(fl.FeedlineError, match=r"pip install 'feedline\[video\]'"):
        fl.from_sequence([], "bytes[]").map(fl.video.decode)
