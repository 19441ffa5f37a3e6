"""`fl.video`: frames and clips of video files."""

from feedline.ops.video.decoding import count, decode, random_clip

__all__ = ["count", "decode", "random_clip"]
