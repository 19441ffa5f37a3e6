"""Training input pipelines for PyTorch, JAX and NumPy, which know every shape and resume exactly."""

from feedline import numpy as numpy
from feedline.core.dim import Dim
from feedline.core.errors import (
    AccessError,
    ArgumentError,
    ChangedError,
    DataError,
    FeedlineError,
    GuardError,
    ShapeError,
    StateError,
    TraceError,
    UnavailableError,
)
from feedline.core.merge import merge_specs
from feedline.core.ragged import Ragged
from feedline.core.spec import Spec
from feedline.dataset.channel import QueueClosed, QueueTimeout
from feedline.dataset.dataset import Dataset
from feedline.dataset.queue import Queue
from feedline.dataset.sources.arrays import read_binary, read_npy, read_tokens
from feedline.dataset.sources.basic import from_arrays, from_generator, from_sequence, mix, range, zip
from feedline.dataset.sources.examples import read_array_record
from feedline.dataset.sources.image_folder import read_image_folder
from feedline.dataset.sources.pytorch import from_torch
from feedline.dataset.sources.reading import read
from feedline.dataset.sources.samples import read_mds, read_webdataset
from feedline.dataset.sources.tables import from_arrow, read_arrow, read_parquet
from feedline.dataset.sources.texts import read_csv, read_jsonl, read_text
from feedline.dataset.sources.tfds import read_tfds
from feedline.dataset.sources.tfrecords import read_records, read_tfrecords
from feedline.dataset.stages.generated import Context
from feedline.dataset.writing import write_tfrecords
from feedline.formats.feature import Feature
from feedline.formats.format import Block, Format
from feedline.ops import audio, image, random, text, video
from feedline.ops.branching import cond, switch
from feedline.ops.call import call
from feedline.ops.common.checks import ensure_shape
from feedline.ops.numpy.creation import arange, full
from feedline.ops.numpy.indexing.advanced import take
from feedline.ops.numpy.padding import pad_to
from feedline.ops.one_hot import one_hot
from feedline.ops.parsing import parse_example, parse_tensor
from feedline.ops.raw import decode_raw
from feedline.ops.text import hash_bucket, lookup
from feedline.ops.weights import assert_broadcastable
from feedline.runtime.iterator import Iterator
from feedline.runtime.report import Stats
from feedline.storage.file import File

__version__ = "0.2.0"

__all__ = [
    "AccessError",
    "ArgumentError",
    "Block",
    "ChangedError",
    "Context",
    "DataError",
    "Dataset",
    "Dim",
    "Feature",
    "FeedlineError",
    "File",
    "Format",
    "GuardError",
    "Iterator",
    "Queue",
    "QueueClosed",
    "QueueTimeout",
    "Ragged",
    "ShapeError",
    "Spec",
    "StateError",
    "Stats",
    "TraceError",
    "UnavailableError",
    "arange",
    "assert_broadcastable",
    "audio",
    "call",
    "cond",
    "decode_raw",
    "ensure_shape",
    "from_arrays",
    "from_arrow",
    "from_generator",
    "from_sequence",
    "from_torch",
    "full",
    "hash_bucket",
    "image",
    "lookup",
    "merge_specs",
    "mix",
    "one_hot",
    "pad_to",
    "parse_example",
    "parse_tensor",
    "random",
    "range",
    "read",
    "read_array_record",
    "read_arrow",
    "read_binary",
    "read_csv",
    "read_image_folder",
    "read_jsonl",
    "read_mds",
    "read_npy",
    "read_parquet",
    "read_records",
    "read_text",
    "read_tfds",
    "read_tfrecords",
    "read_tokens",
    "read_webdataset",
    "switch",
    "take",
    "text",
    "video",
    "write_tfrecords",
    "zip",
]
