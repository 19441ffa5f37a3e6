import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.core.column import RaggedColumn
from feedline.core.kernel import kernel
from feedline.core.memory import address_of
from feedline.core.values import strings_column
from feedline.formats.tfrecord.records import crc, frame
from tests.formats.records.support import crc32c, framed, gathered, payloads, python, streamed

SIZES = [*range(40), *range(760, 780), 1535, 1536, 1543, 3110, 10_001]


@kernel
def kernel_crc(data):
    return crc.crc(address_of(data), data.size)


@pytest.mark.parametrize(
    ("data", "expected"),  # The usual check value, and those of RFC 3720.
    [(b"123456789", 0xE3069283), (bytes(32), 0x8A9136AA), (b"\xff" * 32, 0x62A8AB43), (b"", 0)],
)
def test_known_checksums(data, expected):
    assert kernel_crc(np.frombuffer(data, np.uint8)) == crc32c(data) == expected


def test_checksums_at_every_length_and_alignment():
    data = np.random.default_rng(0).integers(0, 256, 11_000, np.uint8)
    for size in SIZES:
        part = data[size % 7 :][:size]
        assert kernel_crc(part) == crc32c(part.tobytes()), size


@pytest.mark.slow
def test_other_cpus_get_the_portable_path_with_the_same_results():
    code = f"""
        from tests.formats.records.test_framing import crc, kernel_crc
        for data in (payloads(1, size)[0] for size in {SIZES}):
            assert kernel_crc(np.frombuffer(data, np.uint8)) == crc32c(data)
        print(crc.instruction())
    """
    result = python(code, NUMBA_CPU_NAME="generic")
    assert result.stdout == "None\n", result.stderr


@pytest.mark.parametrize(
    ("triple", "features", "mnemonic"),
    [("aarch64-linux-gnu", {"neon", "crc"}, "crc32cx"), ("x86_64-linux-gnu", {"sse4.2", "crc32"}, "crc32q")],
)
def test_the_instruction_compiles_for_each_architecture(monkeypatch, triple, features, mnemonic):
    from llvmlite import binding, ir

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM has no {triple}")
    monkeypatch.setattr(crc, "cpu_features", lambda: features)
    word = ir.IntType(64)
    function = ir.Function(ir.Module(), ir.FunctionType(word, [word, word]), "step")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(crc.emit_step(builder, crc.instruction(), *function.args))
    module = binding.parse_assembly(str(function.module))
    module.verify()
    machine = target.create_target_machine(features=",".join(f"+{name}" for name in features))
    assert mnemonic in machine.emit_assembly(module)


@given(st.lists(st.binary(max_size=60), max_size=8))
def test_frames_match_an_independent_writer(records):
    assert frame(strings_column(records)).tobytes() == framed(records)


def test_scattered_payloads_are_framed_and_stray_ones_refused():
    records = payloads(5, (0, 900))
    assert frame(strings_column(records).take(np.array([3, 0, 3]))).tobytes() == framed(
        [records[3], records[0], records[3]]
    )
    with pytest.raises(IndexError):
        frame(RaggedColumn.of(np.zeros(4, np.uint8), np.array([5])))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_we_read_what_tensorflow_writes(tf, tmp_path, compression):
    records, path = [b"", *payloads(300, (0, 9000))], str(tmp_path / "a")
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    assert streamed(path) == gathered(path) == records


def test_real_files_equal_tensorflows_reading(tf, shared):
    paths = sorted((shared / "tfrecords").iterdir())
    assert len(paths) > 20
    for path in paths:
        compression = "GZIP" if path.read_bytes().startswith(b"\x1f\x8b") else ""
        expected = list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())
        assert streamed(path) == gathered(path) == expected, path.name
