import pytest

from tests.formats import protos
from tests.formats.case import Case, replace_in, text_of


def library():
    return pytest.importorskip("array_record.python.array_record_module")


def write_array_record(path, payloads, options="group_size:1"):
    writer = library().ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return path


def examples(path):
    """By the library and protobuf, for features that have one value each."""
    records = map(protos.protobuf_reads, library().ArrayRecordReader(str(path)).read_all())
    return [{key: value for key, (_, (value,)) in features.items()} for features, _ in records]


class ArrayRecord(Case):
    suffix = ".array_record"

    def write(self, path, numbers):
        texts = {n: protos.strings(text_of(n).ljust(100)) for n in numbers}
        payloads = [protos.example(id=protos.ints(n), text=texts[n]) for n in numbers]
        write_array_record(path, payloads, "group_size:5,uncompressed")

    def library(self, path):
        return examples(path)

    def damage(self, path, record):
        replace_in(path, text_of(record), text_of(record).upper())
