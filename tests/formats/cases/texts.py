import codecs
import csv
import gzip
import json

import pyarrow as pa

from tests.formats.case import Case, replace_in, text_of


class Text(Case):
    suffix, id, shows_cuts = ".txt", None, False

    def write(self, path, numbers):
        path.write_bytes(b"".join(text_of(n) + b"\n" for n in numbers))

    def library(self, path):
        return path.read_bytes().splitlines()

    def number(self, element):
        return int((element if isinstance(element, bytes) else element.item()).strip(b"row ."))

    def damage(self, path, record):
        replace_in(path, text_of(record), text_of(record).replace(b"o", b"\xf6"))


class Jsonl(Case):
    suffix = ".jsonl"

    def content(self, numbers):
        return codecs.BOM_UTF8 + b"".join(b'{"id": %d, "text": "%s"}\n' % (n, text_of(n)) for n in numbers)

    def write(self, path, numbers):
        path.write_bytes(self.content(numbers))

    def library(self, path):
        rows = map(json.loads, pa.input_stream(path).read().splitlines())
        return [row | {"text": row["text"].encode()} for row in rows]

    def damage(self, path, record):
        replace_in(path, text_of(record), text_of(record).replace(b"o", b'"'))


class JsonlGzip(Jsonl):
    suffix, mixes_one_file, damage, is_slow = ".jsonl.gz", False, None, True

    def write(self, path, numbers):
        path.write_bytes(gzip.compress(self.content(numbers)))


class Csv(Case):
    suffix, shows_cuts = ".csv", False

    def write(self, path, numbers):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("id", "text"), *((n, text_of(n).decode()) for n in numbers)])

    def library(self, path):
        rows = csv.DictReader(path.read_text().splitlines())
        return [{"id": int(row["id"]), "text": row["text"].encode()} for row in rows]

    def damage(self, path, record):
        replace_in(path, text_of(record), text_of(record).replace(b"o", b","))
