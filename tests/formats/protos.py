"""Protobuf messages assembled by hand, and protobuf's own reading of them."""

import functools
import struct

import numpy as np

from feedline.core.ragged import to_values
from feedline.core.values import strings_column
from feedline.formats.tfrecord.records import frame


def varint(value, size=1):
    """At least `size` bytes: padding is legal."""
    value, out = value % 2**64, b""
    while value > 127 or len(out) + 1 < size:
        out, value = out + bytes([value & 127 | 128]), value >> 7
    return out + bytes([value])


def field(number, *content):
    return varint(number << 3 | 2) + varint(len(joined := b"".join(content))) + joined


def ints(*values):
    return field(3, field(1, *map(varint, values)) if values else b"")


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)) if values else b"")


def strings(*values):
    return field(1, *(field(1, value) for value in values))


def entry(key, *value):
    return field(1, field(1, key.encode()), field(2, *value))


def example(**features):
    return field(1, *(entry(key, value) for key, value in features.items()))


def feature_lists(**lists):
    return field(2, *(entry(key, *(field(1, step) for step in steps)) for key, steps in lists.items()))


def save(path, payloads):
    path.write_bytes(frame(strings_column(payloads)).tobytes())
    return str(path)


def parse(schema, payloads):
    """Each feature's rows, as lists."""
    columns = schema.parser()(strings_column(payloads))
    return {
        name: [row.tolist() for row in to_values(columns[name], spec)] for name, spec in schema.specs.items()
    }


@functools.cache
def message(name):
    """A class of protobuf's. Maps are spelled as lists of entries, which is what they are on the wire."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="oracle.proto", syntax="proto3")
    for title, fields in {
        "Bytes": "value:bytes*", "Floats": "value:float*", "Ints": "value:int64*",
        "Feature": "bytes:Bytes float32:Floats int64:Ints",
        "Entry": "key:string value:Feature", "Features": "entry:Entry*",
        "Steps": "step:Feature*", "ListEntry": "key:string value:Steps", "Lists": "entry:ListEntry*",
        "SequenceExample": "context:Features lists:Lists",
    }.items():  # fmt: skip
        new = file.message_type.add(name=title)
        for number, text in enumerate(fields.split(), 1):
            key, kind = text.rstrip("*").split(":")
            added = new.field.add(name=key, number=number, label=3 if text.endswith("*") else 1)
            if kind.islower():
                added.type = getattr(kinds, f"TYPE_{kind.upper()}")
            else:
                added.type, added.type_name = kinds.TYPE_MESSAGE, kind
            if title == "Feature":
                added.oneof_index = 0
        if title == "Feature":
            new.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def protobuf_reads(payload):
    """The features and the feature lists by key, each feature a kind and its values. None if malformed."""
    from google.protobuf.message import DecodeError

    def read(feature):
        kind = feature.WhichOneof("kind")
        return kind, list(getattr(feature, kind).value) if kind else []

    try:
        record = message("SequenceExample").FromString(payload)
    except DecodeError:
        return None
    lists = {each.key: [read(step) for step in each.value.step] for each in record.lists.entry}
    return {each.key: read(each.value) for each in record.context.entry}, lists


def same(a, b):
    """Whether two nested lists are equal, counting NaN as equal to itself."""
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return a == b or (isinstance(a, float) and isinstance(b, float) and np.isnan(a) and np.isnan(b))
