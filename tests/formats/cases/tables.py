import pyarrow as pa
import pyarrow.parquet as pq

from tests.formats.case import Case, replace_in, text_of


def table_of(numbers):
    return pa.table({"id": pa.array(numbers, "int64"), "text": pa.array(map(text_of, numbers), "binary")})


class Parquet(Case):
    suffix, is_columnar = ".parquet", True

    def write(self, path, numbers):
        plain = {"compression": None, "use_dictionary": False}
        pq.write_table(table_of(numbers), path, 50, write_page_checksum=True, **plain)

    def library(self, path):
        return pq.read_table(path).to_pylist()

    def damage(self, path, record):
        replace_in(path, text_of(record), text_of(record).upper())
        return "text"


class ArrowFile(Case):
    suffix, compression = ".arrow", None
    new, open = staticmethod(pa.ipc.new_file), staticmethod(pa.ipc.open_file)

    def write(self, path, numbers):
        table, options = table_of(numbers), pa.ipc.IpcWriteOptions(compression=self.compression)
        with self.new(str(path), table.schema, options=options) as writer:
            writer.write_table(table, 50)

    def library(self, path):
        return self.open(path.read_bytes()).read_all().to_pylist()


class Feather(ArrowFile):
    suffix, compression, is_slow = ".feather", "lz4", True


class ArrowStream(ArrowFile):
    new, open = staticmethod(pa.ipc.new_stream), staticmethod(pa.ipc.open_stream)
