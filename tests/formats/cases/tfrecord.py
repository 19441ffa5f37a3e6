from tests.formats import toys
from tests.formats.case import Case, replace_in, text_of


class TFRecord(Case):
    suffix = ".tfrecord"

    def write(self, path, numbers):
        path.write_bytes(toys.examples(numbers))

    def library(self, path):  # TensorFlow is the oracle in tests/oracle. It is too slow to import here.
        return [{"id": n, "text": text_of(n)} for n in range(1000) if toys.examples([n]) in path.read_bytes()]

    def damage(self, path, record):
        replace_in(path, text_of(record), text_of(record).upper())
