"""`fl.audio`: sound files, and the features that speech models take."""

from feedline.ops.audio.masking import spec_augment
from feedline.ops.audio.mel import log_mel
from feedline.ops.audio.waves import decode, resample, sample_rate

__all__ = ["decode", "log_mel", "resample", "sample_rate", "spec_augment"]
