"""One video file in memory: its size and its frames by number, as PyAV decodes them from the start."""

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core.errors import DataError, FeedlineError
from feedline.formats.images.files import MAX_PIXELS
from feedline.formats.video.containers import is_whole

# Formats that hold all their data. Playlists and scripts, which name other files and URLs, are left out.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,nut,ivf,gif,h264,hevc,yuv4mpegpipe"
_TIMED = ("mov", "matroska", "mpegts", "flv", "nut", "ivf")  # These store when each frame is shown.
_ONE_FRAME_A_PACKET = {
    "h264",
    "hevc",
    "av1",
    "vp9",
    "mpeg2video",
    "mpeg4",
    "mjpeg",
    "prores",
    "ffv1",
    "rawvideo",
}
_PLACEHOLDER = 19  # An MPEG-4 packet of up to this many bytes may hold no picture.
_SKIP = 'To drop such records and go on, pass on_error="skip" to the source.'


class Video:
    """One stream. Making it reads the header alone.

    Attributes:
        size: The height and width that the header declares.
    """

    def __init__(self, container: Any, number: int) -> None:
        av = library()
        cover = av.stream.Disposition.attached_pic
        streams = [each for each in container.streams.video if not each.disposition & cover]
        if number >= len(streams):
            raise DataError(
                f"the file has {len(streams)} video streams, so it has no number {number}.", _SKIP
            )
        if (codec := streams[number].codec_context) is None:
            raise _damaged("PyAV has no decoder for it")
        self.size = codec.height, codec.width
        if not 0 < codec.height * codec.width <= MAX_PIXELS:
            declared = f"its header declares frames of {codec.height:,} by {codec.width:,} pixels"
            raise _damaged(f"{declared}, and the limit is {MAX_PIXELS:,} in all")
        codec.thread_count, codec.options = 1, {"max_pixels": str(MAX_PIXELS)}
        self._container, self._stream, self._codec = container, streams[number], codec

    @functools.cached_property
    def count(self) -> int:
        """How many frames there are. With the usual codecs, none is decoded to find out."""
        if not (count := sum(1 for _ in self._from_the_start()) if self._order is None else len(self._order)):
            raise _damaged("it has no frames")
        return count

    def read(self, numbers: np.ndarray, out: np.ndarray, top: int, left: int) -> None:
        """Fill `out` with those frames in RGB, from that pixel on. The numbers are below `count`."""
        converter, places = library().video.reformatter.VideoReformatter(), {}  # type: ignore[var-annotated]
        for place, number in enumerate(numbers.tolist()):
            places.setdefault(number, []).append(place)

        def keep(number: int, frame: Any) -> None:
            if (frame.height, frame.width) != self.size:
                found = f"frame {number} has {frame.height} by {frame.width} pixels"
                raise _damaged("{}, but the header declares {} by {}".format(found, *self.size))
            pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            for place in places[number]:
                out[place] = pixels[top : top + out.shape[1], left : left + out.shape[2]]

        with contextlib.suppress(_Misled, library().FFmpegError):
            for number, frame in self._from_key_frames(sorted(places)):
                keep(number, frame)
            return
        for number, frame in enumerate(self._from_the_start()):
            if number in places:
                keep(number, frame)
                del places[number]
            if not places:
                return
        raise _damaged(f"frame {min(places)} is missing")

    @functools.cached_property
    def _packets(self) -> list[Any]:
        packets = [packet for packet in self._container.demux(self._stream) if packet.size]
        if not packets or any(packet.is_corrupt for packet in packets):
            raise _damaged("it is cut short, or has lost a packet")
        return packets

    @functools.cached_property
    def _order(self) -> np.ndarray | None:
        """The packet of each frame, or None if only decoding can tell how many frames there are."""
        name, packets = self._codec.codec.canonical_name, self._packets
        is_timed = self._container.format.name.startswith(_TIMED)
        times = [packet.pts for packet in packets] if is_timed else list(range(len(packets)))
        if name not in _ONE_FRAME_A_PACKET or None in times or len(set(times)) < len(times):
            return None
        has_placeholders = name == "mpeg4" and min(each.size for each in packets) <= _PLACEHOLDER
        if not packets[0].is_keyframe or has_placeholders:
            return None
        is_key = np.array([packet.is_keyframe for packet in packets])
        if (np.maximum.accumulate(times) > times)[is_key].any():  # The clock jumps back, as at a splice.
            return None
        order = np.argsort(times)
        # An edit list may leave some out.
        order = order[[not packets[index].is_discard for index in order.tolist()]]
        return None if len(order) and times[order[0]] < times[0] else order

    def _from_the_start(self) -> Iterator[Any]:
        self._codec.skip_frame = "DEFAULT"
        self._codec.flush_buffers()
        for packet in [*self._packets, None]:
            for frame in self._codec.decode(packet):
                if frame.is_corrupt:
                    raise _damaged("a frame is garbled")
                yield frame

    def _from_key_frames(self, wanted: list[int]) -> Iterator[tuple[int, Any]]:
        """Each wanted frame with its number. Raises `_Misled` unless frames come as the packets promised."""
        if self._order is None:
            raise _Misled
        numbers, is_wanted = np.full(len(self._packets), -1), np.zeros(len(self._packets), bool)
        numbers[self._order], is_wanted[self._order[wanted]] = np.arange(len(self._order)), True
        # Times that merely rise may be made up, and then it takes every frame, and one more, to see that.
        is_sure = bool((np.diff(self._order) < 0).any())
        # Frames that no other refers to need no decoding. In HEVC, a higher layer may still refer to them.
        skips = is_sure and self._codec.name == "h264"
        for start, stop in self._runs(numbers, wanted, beyond=int(not is_sure)):
            due = {
                index
                for index in range(start, stop)
                if (is_wanted[index] if is_sure else numbers[index] >= 0)
            }
            latest = numbers[start] - 1
            for index in range(start, stop + 1):
                self._codec.skip_frame = "NONREF" if skips and index not in due else "DEFAULT"
                if (packet := self._packets[index] if index < stop else None) is not None:
                    packet.pts, packet.dts = index, None  # Its frame then tells which packet it came from.
                for frame in self._codec.decode(packet):
                    if frame.pts is None or not start <= frame.pts < stop:
                        raise _Misled
                    if (number := int(numbers[frame.pts])) < numbers[start]:
                        continue  # It is shown before the key frame, and may refer to what lies before that.
                    if number <= latest or frame.is_corrupt:
                        raise _Misled
                    latest = number
                    due.discard(frame.pts)
                    if is_wanted[frame.pts]:
                        yield number, frame
            self._codec.flush_buffers()
            if due:
                raise _Misled

    def _runs(self, numbers: np.ndarray, wanted: list[int], beyond: int) -> list[list[int]]:
        """The spans of packets to decode: for each frame, from the last key frame not shown after it."""
        assert self._order is not None
        keys = np.flatnonzero([packet.is_keyframe for packet in self._packets])
        runs: list[list[int]] = []
        for number in wanted:
            index = int(self._order[number])
            key = keys.searchsorted(index, "right") - 1
            while key and numbers[keys[key]] > number:
                key -= 1
            start, stop = int(keys[key]), min(index + 1 + beyond, len(numbers))
            while runs and start <= runs[-1][1]:
                start, stop = min(start, runs[-1][0]), max(stop, runs.pop()[1])
            runs.append([start, stop])
        return runs


class _Misled(Exception):
    """The file's times or key frames are not what they seem, so its frames must be counted from the start."""


@contextlib.contextmanager
def opened(data: bytes, stream: int) -> Iterator[Video]:
    """A stream of a video file. Whatever PyAV raises about it becomes a `DataError`."""
    av = library()
    if not is_whole(data):
        raise _damaged("it is cut short")
    limits = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    if data[4:8] == b"ftyp":  # Its header says all, and FFmpeg would read on for seconds to be sure.
        limits["probesize"] = "2048"
    probing = {"skip_frame": "all", "max_pixels": str(MAX_PIXELS)}
    try:
        container = av.open(
            io.BytesIO(data), options=probing, container_options=limits, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError, ValueError, OverflowError):
        found = f"its {len(data):,} bytes start with {data[:12]!r}" if data else "it is empty"
        raise DataError(
            f"cannot decode the video: it is damaged, or no MP4, Matroska or other video file ({found}).",
            f"Pass the file's bytes. A path, a URL or a playlist is never followed.\n{_SKIP}",
        ) from None
    try:
        with container:
            yield Video(container, stream)
    except av.FFmpegError as error:
        raise _damaged(error.strerror) from None


def library() -> Any:
    try:
        import av
    except ImportError:
        raise FeedlineError("fl.video needs PyAV.", "pip install 'feedline[video]'") from None
    if tuple(map(int, av.__version__.split(".")[:2])) < (17, 1):  # Options for probing can crash older ones.
        raise FeedlineError(f"fl.video needs PyAV 17.1 or later, not {av.__version__}.", "pip install -U av")
    return av


def _damaged(reason: str) -> DataError:
    return DataError(f"cannot decode the video: it is damaged, or of an unsupported kind ({reason}).", _SKIP)
