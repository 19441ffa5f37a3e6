"""Sound files. libsndfile decodes them, but takes a cut one for a short one, so their framing is checked."""

import functools
import importlib
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from feedline.core.errors import DataError, FeedlineError
from feedline.formats.audio import flac

MOST_VALUES = 1 << 30  # 4 GB: 18 hours at 16 kHz, or 3 in stereo at 48 kHz.

_UNKNOWN = 1 << 17  # Writers to a pipe leave a size that is within this of 2**31 or 2**32.
_AFTER_SAMPLES = re.compile(rb"(?s).?(?:[\w ]{4}|TAG|ID3)|\0*.{0,8}\Z")  # A chunk, a tag, or next to nothing.
_TAG_END = re.compile(rb"(?s)(?:3DI.{7})?\0*")  # A footer, and padding that the tag does not count.
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_MP3_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
)
_BLOCK = 1 << 18


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise FeedlineError(
            f"this needs {name}, which is missing.", "pip install 'feedline[audio]'"
        ) from None


class Sound:
    """One file. Making it reads the headers and decodes nothing.

    Attributes:
        rate: Samples a second.
        channels: Their number.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data = data[_after_tags(data) :]  # After a tag, libsndfile loses the end of a WAV file.
        counted, self._is_exact = _framing(data)
        with self._opened() as file:
            self.rate, self.channels, self._claimed = file.samplerate, file.channels, file.frames
        if counted is not None:
            # libsndfile guesses such an MP3's length from its size and its first frame, and stops there.
            self._data += bytes(len(data) * (counted // max(self._claimed, 1)) * (counted != self._claimed))
            self._claimed = counted
        if self._claimed >= 2**62:  # A FLAC file that was written to a pipe.
            self._is_exact = False
        else:
            self.check_size(self._claimed, self.channels)

    @property
    def length(self) -> int:
        """How many samples each channel has. It decodes the file only if nothing else tells."""
        return self._claimed if self._is_exact else len(self.decode())

    def decode(self) -> np.ndarray:
        """`float32[samples, channels]`."""
        is_flac = self._is_exact and self._data.startswith(b"fLaC")
        wave = flac.decode(self._data, self._claimed, self.channels) if is_flac else None
        return self._by_library() if wave is None else wave

    def _by_library(self) -> np.ndarray:
        with self._opened() as file:
            if self._is_exact:
                wave = file.read(self._claimed, "float32", always_2d=True)
            else:
                blocks = [file.read(_BLOCK, "float32", always_2d=True)]
                while len(blocks[-1]):
                    self.check_size((len(blocks) - 1) * _BLOCK, self.channels)
                    blocks.append(file.read(_BLOCK, "float32", always_2d=True))
                wave = np.concatenate(blocks)
        if self._is_exact and len(wave) != self._claimed:
            claimed, found = (
                f"{count:,} ({count / self.rate:,.1f} s)" for count in (self._claimed, len(wave))
            )
            raise DataError(
                f"the sound is cut short or damaged: it should have {claimed} samples, not {found}."
            )
        if (
            not len(wave)
            and self._data.startswith(b"fLaC")
            and flac.after_metadata(self._data) != len(self._data)
        ):
            raise DataError("the sound is cut short or damaged: it has no whole frame.")
        return wave

    def check_size(self, samples: int, channels: int) -> None:
        if samples * channels > MOST_VALUES:
            raise DataError(
                f"the sound claims {samples * channels:,} values, in a file of {len(self._data):,} bytes at "
                f"{self.rate:,} Hz. The limit is {MOST_VALUES:,}.",
                "Its header may be damaged. If it is that long, store it in pieces.",
            )

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        soundfile = library("soundfile")
        try:
            with _reader()(io.BytesIO(self._data)) as file:
                yield file
        except soundfile.LibsndfileError as error:
            why = error.error_string.removeprefix("Error : ")
            raise DataError(f"the sound is cut short or damaged: {why}") from None


@functools.cache
def _reader() -> type:
    """soundfile seeks after each read, which is slow, and fails where the length is unknown."""
    return type("Reader", (library("soundfile").SoundFile,), {"seekable": lambda self: False})


def _after_tags(data: bytes) -> int:
    start = 0
    while data[start : start + 3] == b"ID3" and len(size := data[start + 6 : start + 10]) == 4:
        start += 10 + sum((byte & 127) << 7 * place for place, byte in enumerate(reversed(size)))
        start = _TAG_END.match(data, start).end()  # type: ignore[union-attr]
    return start


def _framing(data: bytes) -> tuple[int | None, bool]:
    """Raise unless the file is whole. Gives its length if libsndfile cannot, and whether that is known."""
    match data[:4]:
        case b"RIFF" | b"RF64":
            _check_chunks(data, b"data", "little")
        case b"RIFX":
            _check_chunks(data, b"data", "big")
        case b"FORM":
            _check_chunks(data, b"SSND", "big")
        case b"OggS":
            _check_pages(data)
        case b"fLaC":  # Its frames have checksums, and its header their total.
            pass
        case head if _mp3_frame(head)[0]:
            return _mp3_length(data)
        case head:
            found = f"it starts with {head!r}" if head else "it is empty, or ends within its tags"
            raise DataError(f"this is no WAV, FLAC, MP3, Ogg or AIFF file: {found}.")
    return None, True


def _check_chunks(data: bytes, name: bytes, order: Any) -> None:
    at = 12
    while at + 8 <= len(data):
        size, left = int.from_bytes(data[at + 4 : at + 8], order), len(data) - at - 8
        if data[at : at + 4] == name:
            size = int.from_bytes(data[28:36], order) if data.startswith(b"RF64") else size
            if size > left and -size % 2**31 > _UNKNOWN:
                raise DataError(
                    f"the sound is cut short: it should have {size:,} bytes of samples, not {left:,}."
                )
            if not _AFTER_SAMPLES.match(data, stop := at + 8 + min(size, left)):
                problem = f"the sound's header counts {size:,} bytes of samples, but {left:,} follow"
                raise DataError(f"{problem}: it is unfinished.")
            if (again := data.find(data[:4], stop)) > 0 and data.startswith(data[8:12], again + 8):
                raise DataError(f"the sound is several files joined: another starts at byte {again:,}.")
            return
        at += 8 + size + size % 2
    raise DataError("the sound is cut short or damaged: it ends before its samples start.")


def _check_pages(data: bytes) -> None:
    """libsndfile passes over a damaged Ogg page, and takes the length from whichever is last."""
    at, ended, number = 0, False, int.from_bytes(data[18:22], "little")
    while not ended:
        body = at + 27 + sum(data[at + 26 : at + 27])
        stop = body + sum(data[at + 27 : body])
        if stop > len(data):
            raise DataError(f"the sound is cut short: its Ogg stream breaks off at byte {len(data):,}.")
        page = data[at:stop].translate(_MIRRORED)  # Ogg's checksum is zlib's, with the bits the other way.
        checksum = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
        is_in_turn = number == int.from_bytes(data[at + 18 : at + 22], "little")
        if checksum != int.from_bytes(page[22:26]) or not is_in_turn:
            raise DataError(f"the sound is damaged: the Ogg page at byte {at:,} is changed or out of turn.")
        at, number, ended = stop, number + 1, bool(data[at + 5] & 4)
    if data[at : at + 4] == b"OggS":
        raise DataError(f"another Ogg stream follows at byte {at:,}.", "Store each as a file of its own.")


def _mp3_length(data: bytes) -> tuple[int | None, bool]:
    """By counting the frames, unless the first is a tag that counts them and tells what to trim."""
    at, frames = 0, 0
    while size := _mp3_frame(data[at : at + 3])[0]:
        at, frames = at + size, frames + 1
    if at > len(data) or data[at:] == b"\xff" or re.fullmatch(rb"\xff[\xe0-\xff]", data[at:]):
        raise DataError("the sound is cut short: it ends within an MP3 frame.")
    # Tags may follow the frames. If frames follow again, some between are lost.
    for again in re.compile(re.escape(data[:2])).finditer(data, at):
        size = _mp3_frame(data[again.start() : again.start() + 3])[0]
        if size and (data.startswith(again[0], again.start() + size) or again.start() + size == len(data)):
            raise DataError(f"the sound is damaged, or is several files joined: no MP3 frame at byte {at:,}.")
    if not (tag := re.match(rb"(?s).{4}.{0,2}\0+(?:Xing|Info)...(.)(.{4})", data[:64])):
        return frames * _mp3_frame(data[:3])[1], True
    declared = int.from_bytes(tag[2]) if tag[1][0] & 1 else 0
    if declared and not frames - 1 <= declared <= frames:  # Some encoders count the tag.
        problem = f"its header counts {declared:,} MP3 frames, but it has {frames - 1:,}"
        raise DataError(f"the sound is cut short, or is several files joined: {problem}.")
    return None, declared == frames - 1


@functools.lru_cache(1024)
def _mp3_frame(head: bytes) -> tuple[int, int]:
    """The bytes and the samples of the Layer III frame that starts so, or zeros."""
    if len(head) < 3 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return 0, 0
    version, rate = head[1] >> 3 & 3, (44100, 48000, 32000, 0)[head[2] >> 2 & 3]
    kilobits, samples = _MP3_KILOBITS[version == 3][head[2] >> 4], 1152 if version == 3 else 576
    if version == 1 or not rate or not kilobits:
        return 0, 0
    return 125 * samples * kilobits // (rate // (4, 0, 2, 1)[version]) + (head[2] >> 1 & 1), samples
