"""Mutated records give what protobuf gives, or a DataError.

Where protobuf rejects one that is read here, the damage must lie in bytes that hold none of the result: it
has to agree once those are cut out.

Each payload lies against pages that cannot be read, so a load out of bounds ends the process.
Run it with NUMBA_BOUNDSCHECK=1 as well, which checks the stores.
"""

import random
import struct
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import feedline as fl
from feedline.core.ragged import to_values
from feedline.formats.feature import Feature
from feedline.formats.tfrecord.example.survey import Survey
from feedline.formats.tfrecord.schema import Schema
from feedline.formats.tfrecord.tensor_proto import parse_tensors
from tests.formats.fuzzing import Fenced, mutated
from tests.formats.protos import field, protobuf_reads, same, save, varint

pytest.importorskip("google.protobuf")

LONG_KEY = "a/key/that/is/longer/than/two/words"
FEATURES = {
    "i": ("int64[]", 7), "f": ("float32[]", 0.5), "s": ("bytes[]", b""), "j": ("int64[]", None),
    "ints": ("int64[11]", 1), "pair": ("float32[2]", [1, 2]), "names": ("bytes[2]", b"none"),
    "ids": ("int64[?]", []), "floats": ("float32[?]", []), LONG_KEY: ("bytes[?]", []),
}  # fmt: skip
LISTS = {"steps": ("int64[?, *]", []), "frames": ("bytes[?]", [])}
DECLARED = [{key: Feature(*each) for key, each in group.items()} for group in (FEATURES, LISTS)]
SCHEMA = replace(Schema.declared(*DECLARED), closed=True)
UNKNOWN = [b"\x20\x05", b"\x29" + bytes(8), b"\x35" + bytes(4), field(900, b"abc"), b"\x3b\x08\x01\x3c"]


def random_feature(rng, dtype, count, odd):
    """A Feature. With the chance `odd`, each choice of encoding is an unusual but legal one."""
    number = {"bytes": 1, "float32": 2, "int64": 3}[dtype]
    if dtype == "bytes":
        runs = [field(1, rng.randbytes(rng.choice([0, 3, 8, 130]))) for _ in range(count)]
    else:
        bits = rng.choice([7, 16, 24, 56, 64])
        values = [
            varint(rng.getrandbits(rng.randint(1, bits)))
            if dtype == "int64"
            else struct.pack("<f", rng.random())
            for _ in range(count)
        ]
        cut = rng.randint(0, count) if rng.random() < odd else count
        lone = b"\x08" if dtype == "int64" else b"\x0d"
        runs = [field(1, *values[:cut])] * bool(cut) + [lone + value for value in values[cut:]]
    if rng.random() < odd:
        runs.insert(rng.randint(0, len(runs)), rng.choice(UNKNOWN))
    if rng.random() < odd:
        return (
            field(number % 3 + 1) + field(number, *runs[:1]) + rng.choice(UNKNOWN) + field(number, *runs[1:])
        )
    return field(number, *runs)


def random_record(rng):
    odd = rng.choice([0, 0, 0.1])

    def entry(key, value):
        parts = [field(1, key.encode()), field(2, value)]
        if rng.random() < odd:
            parts = rng.sample([*parts, rng.choice([*UNKNOWN, field(2)])], 3)
        content = b"".join(parts)
        return b"\x0a" + varint(len(content), 3 if rng.random() < odd else 1) + content

    entries = []
    for key in ["j", *rng.choices(list(FEATURES), k=rng.randint(0, 9))]:
        spec = SCHEMA.specs[key]
        count = int(np.prod(spec.shape)) if spec.is_static else rng.choice([0, 1, 7, 8, 9, 17, 40])
        count = min(count, 3) if spec.is_bytes else count
        entries.append(entry(key, random_feature(rng, str(spec).partition("[")[0], count, odd)))
    rng.shuffle(entries)
    cut = rng.randint(0, len(entries)) if rng.random() < odd else len(entries)
    sections = [field(1, *entries[:cut]), field(1, *entries[cut:]) if entries[cut:] else b""]
    if rng.random() < 0.3:
        steps = (
            field(1, random_feature(rng, "int64", rng.randrange(12), odd)) for _ in range(rng.randrange(4))
        )
        frames = (field(1, random_feature(rng, "bytes", 1, odd)) for _ in range(rng.randrange(3)))
        sections.append(field(2, entry("steps", b"".join(steps)), entry("frames", b"".join(frames))))
    return b"".join(sections) + (rng.choice(UNKNOWN) if rng.random() < odd else b"")


def mutants(count, seed, make):
    """Pairs of a generator and a payload. One in ten is left whole."""
    rng = random.Random(seed)
    for _ in range(count // 10):
        payload = make(rng)
        yield from ((rng, each) for each in [payload, *(mutated(rng, payload) for _ in range(9))])


def expected(read):
    """What SCHEMA should give for what protobuf read, or None if that does not fit it."""
    features, lists = read
    if features.keys() - FEATURES.keys() or lists.keys() - LISTS.keys():
        return None
    result = {}
    for key, (text, default) in FEATURES.items():
        spec, (kind, values) = SCHEMA.specs[key], features.get(key, (None, []))
        width = int(np.prod(spec.shape)) if spec.is_static else len(values)
        if kind is None and default is not None:
            values = default if isinstance(default, list) else [default] * width
        elif kind != text.partition("[")[0] or len(values) != width:
            return None
        result[key] = values if spec.rank else values[0]
    steps, frames = lists.get("steps", []), lists.get("frames", [])
    if any(kind not in ("int64", None) for kind, _ in steps) or any(
        (k, len(v)) != ("bytes", 1) for k, v in frames
    ):
        return None
    return result | {"steps": [values for _, values in steps], "frames": [values[0] for _, values in frames]}


def fields(data):
    """The number, content and whole bytes of each field of a message. Their insides may be damaged."""

    def read_varint(at):
        end = next(place for place in range(at, len(data)) if data[place] < 0x80) + 1
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[at:end])), end

    at = depth = 0
    while at < len(data):
        first, (tag, start) = at, read_varint(at)
        wire_type = tag & 7
        if wire_type in (0, 2):
            size, at = read_varint(start)
            start, at = (at, at + size) if wire_type == 2 else (start, at)
        else:
            at = start + {1: 8, 3: 0, 4: 0, 5: 4}[wire_type]
        assert at <= len(data)
        depth += (wire_type == 3) - (wire_type == 4)
        if not depth and wire_type != 4:  # Groups are unknown fields.
            yield tag >> 3, data[start:at] if wire_type == 2 else None, data[first:at]


def parts(data, wanted):
    return [content for number, content, _ in fields(data) if number == wanted and content is not None]


def without_replaced_entries(payload):
    def last_entries(section):
        entries = [entry for each in parts(payload, section) for entry in parts(each, 1)]
        by_key = {[b"", *parts(entry, 1)][-1]: entry for entry in entries}
        return [field(1, field(1, key), *beside_keys(entry)) for key, entry in by_key.items()]

    def beside_keys(entry):  # Of several keys in one entry, the last replaces the others.
        return [whole for number, content, whole in fields(entry) if number != 1 or content is None]

    return field(1, *last_entries(1)) + field(2, *last_entries(2))


def fuzz_examples(count, seed):
    memory, parser, outcomes = Fenced(), SCHEMA.parser(), Counter()
    for rng, payload in mutants(count, seed, random_record):
        read = protobuf_reads(payload)
        wanted = read and expected(read)
        try:
            columns = parser(memory.column(payload, rng))
        except fl.DataError as error:
            assert not wanted and error.row == 0, payload.hex()
            outcomes["refused"] += 1
            continue
        if read is None:
            outcomes["lenient"] += 1
            read = protobuf_reads(without_replaced_entries(payload))
            wanted = read and expected(read)
        assert wanted, payload.hex()
        for name, spec in SCHEMA.specs.items():
            assert same(to_values(columns[name], spec)[0].tolist(), wanted[name]), (name, payload)
        outcomes["parsed"] += 1
    assert min(outcomes["refused"], outcomes["parsed"]) > count // 10 > 30 * outcomes["lenient"]


def random_tensor(rng):
    number, size, tag = rng.choice([(1, 4, 5), (9, 8, 10), (7, 0, 8)])
    shape = [rng.randrange(4), rng.randrange(1, 4)]
    header = b"\x08" + varint(number) + field(2, *(field(2, b"\x08" + varint(each)) for each in shape))
    count = shape[0] * shape[1]
    if not size:
        return header + b"".join(field(tag, rng.randbytes(3)) for _ in range(count))
    if rng.random() < 0.5:
        return header + field(4, rng.randbytes(size * count))
    listed = (
        rng.randbytes(4) if size == 4 else varint(rng.getrandbits(64)) for _ in range(rng.randint(0, count))
    )
    return header + field(tag, *listed)


def without_metadata(payload):
    """Only a tensor's dtype, sizes and values. Beside raw content, listed values count for nothing."""
    axes = [axis for shape in parts(payload, 2) for axis in parts(shape, 2)]
    sizes = (field(2, *(whole for number, _, whole in fields(axis) if number == 1)) for axis in axes)
    kept = (1, 4) if [b"", *parts(payload, 4)][-1] else (1, *range(4, 19))
    return field(2, *sizes) + b"".join(whole for number, _, whole in fields(payload) if number in kept)


def fuzz_tensors(tf, count, seed):
    from google.protobuf.message import DecodeError

    memory, proto, outcomes = Fenced(), type(tf.make_tensor_proto(0)), Counter()
    specs = {1: fl.Spec("float32[?, ?]"), 9: fl.Spec("int64[?, ?]"), 7: fl.Spec("bytes[?, ?]")}
    for number, (rng, payload) in enumerate(mutants(count, seed, random_tensor)):
        spec = specs[payload[1]] if number % 10 == 0 else spec  # noqa: F821
        try:
            column = parse_tensors(memory.column(payload, rng), spec)
        except fl.DataError:
            assert number % 10, payload
            outcomes["refused"] += 1
            continue
        try:
            tensor = proto.FromString(payload)
        except DecodeError:
            outcomes["lenient"] += 1
            tensor = proto.FromString(without_metadata(payload))
        if column.values.size < 1000:
            assert same(to_values(column, spec)[0].tolist(), tensorflow_reads(tf, tensor)), payload
        outcomes["parsed"] += 1
    assert min(outcomes["refused"], outcomes["parsed"]) > count // 10 > 10 * outcomes["lenient"]


def tensorflow_reads(tf, tensor):
    return tf.io.parse_tensor(tensor.SerializeToString(), tf.as_dtype(tensor.dtype)).numpy().tolist()


def test_mutated_examples_agree_with_protobuf():
    fuzz_examples(4000, seed=0)


def test_mutated_tensors_agree_with_tensorflow(tf):
    fuzz_tensors(tf, 3000, seed=0)


@pytest.mark.parametrize(("name", "listed"), [(field(2, b"\xff"), b""), (b"", field(6, b"odd"))])
def test_damage_beside_a_tensors_values_changes_none(tf, name, listed):
    payload = b"\x08\x04" + field(2, field(2, b"\x08\x02", name)) + listed + field(4, b"\x07\x09")
    tensor = type(tf.make_tensor_proto(0)).FromString(without_metadata(payload))
    assert fl.parse_tensor(payload, "uint8[?]").tolist() == tensorflow_reads(tf, tensor) == [7, 9]


def test_a_survey_of_a_mutant_agrees_with_protobuf():
    memory, compared = Fenced(), 0
    for rng, payload in mutants(2000, 1, random_record):
        try:
            seen = Survey.of(memory.column(payload, rng)).sightings
        except fl.DataError:
            continue
        if read := protobuf_reads(payload):
            found = {
                key: (next(iter(s.kinds), None), s.lengths[0])
                for (key, is_list), s in seen.items()
                if not is_list
            }
            assert found == {key: (kind, len(values)) for key, (kind, values) in read[0].items()}, payload
            compared += 1
    assert compared > 500


def test_a_file_of_mutants_keeps_just_those_that_fit(tmp_path):
    payloads = [payload for _, payload in mutants(1000, 2, random_record)]
    path = save(tmp_path / "mutants", [payload for payload in payloads if protobuf_reads(payload)])
    fitting = []
    for features, lists in filter(
        None, map(protobuf_reads, payloads)
    ):  # Declared, so other keys are allowed.
        known = (
            {k: v for k, v in features.items() if k in FEATURES},
            {k: v for k, v in lists.items() if k in LISTS},
        )
        fitting += filter(None, [expected(known)])
    found = list(fl.read_tfrecords(path, DECLARED[0], feature_lists=DECLARED[1], on_error="skip"))
    assert len(found) == len(fitting) > 100
    for element, wanted in zip(found, fitting, strict=True):
        assert all(same(np.asarray(element[key]).tolist(), wanted[key]) for key in FEATURES)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(1, 9))
def test_a_million_mutants(tf, seed):
    fuzz_examples(100_000, seed)
    fuzz_tensors(tf, 25_000, seed)
