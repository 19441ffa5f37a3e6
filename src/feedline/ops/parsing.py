"""Parsing protobufs inside `map`: Examples, and serialized tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline.core.column import Column, entries
from feedline.core.errors import ArgumentError, ShapeError
from feedline.core.spec import Spec, as_dtype, dtype_name
from feedline.formats.grouping import blaming_owner, grouped, grouped_spec
from feedline.formats.tfrecord import tensor_proto
from feedline.formats.tfrecord.schema import Schema, SchemaParser
from feedline.graph.node import Constant, Node
from feedline.graph.op import Op
from feedline.graph.trace import apply, as_tensor, traced


@traced
def parse_example(
    data: Any, features: Mapping[str, Any] | None = None, *, feature_lists: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Parse a serialized `Example` or `SequenceExample`, such as one stored inside another record.

    For whole files, `read_tfrecords` is simpler, and parses only the features that are used.

    Args:
        data: The bytes. An array of them gives arrays of features, with an `fl.Ragged` for those that vary.
        features: Names and their specs or `fl.Feature`s, as for `read_tfrecords`.
        feature_lists: The same for feature lists. The first axis of each is its steps.

    Returns:
        A dict of the features.
    """
    if features is None and feature_lists is None:
        advice = (
            "Write fl.parse_example(x, {'label': 'int64[]'}), or let fl.read_tfrecords(files) infer them."
        )
        raise ArgumentError("parse_example needs the features to parse.", advice)
    schema = Schema.declared(features, feature_lists)
    results = dict(zip(schema.features, apply(ParseExample(schema.parser()), data), strict=True))
    for name, result in results.items():
        result.node.feature = name
    return results


@traced
def parse_tensor(data: Any, spec: Spec | str) -> Any:
    """Parse a tensor that TensorFlow's `serialize_tensor` wrote.

    Args:
        data: The bytes. An array of them gives an array of tensors, or an `fl.Ragged` if their shapes vary.
        spec: The tensor's dtype and shape, such as `"float32[?, 3]"`. A `bfloat16` is read as `float32`.
    """
    data = as_tensor(data)
    if not isinstance(spec, Spec) and "[" not in str(spec):
        dtype, op = dtype_name(as_dtype(spec)), data.node.op
        found = (
            tensor_proto.describe(entries(op.row).row(0).tobytes())
            if isinstance(op, Constant) and data.spec == "bytes[]"
            else None
        )
        if found is None:
            advice = (
                f"Write its rank too, with ? for the sizes that vary: fl.parse_tensor(x, '{dtype}[?, 3]')"
            )
            raise ArgumentError(f"parse_tensor needs a spec, not just the dtype {dtype}.", advice)
        spec = Spec(dtype, found.shape)
    return apply(ParseTensor(Spec(spec)), data)


@dataclass(frozen=True, eq=False)
class ParseExample(Op):
    parser: SchemaParser
    takes = "bytes"

    def infer(self, data: Node) -> tuple[Spec, ...]:
        _check_bytes("parse_example", data)
        return tuple(grouped_spec(data.spec.shape, each.spec) for each in self.parser.features.values())

    def run(self, data: Column) -> tuple[Column, ...]:
        with blaming_owner(data.sizes):
            columns = self.parser(entries(data).ragged())
        return tuple(
            grouped(data.shapes, columns[name], each.spec) for name, each in self.parser.features.items()
        )


@dataclass(frozen=True, eq=False)
class ParseTensor(Op):
    spec: Spec
    takes = "bytes"

    def infer(self, data: Node) -> Spec:
        _check_bytes("parse_tensor", data)
        is_plain = all(isinstance(size, int) or size.symbol for size in self.spec.shape)
        if self.spec.is_nested or not is_plain:
            raise ArgumentError(
                f"each size of a serialized tensor is a number, a name or ?, unlike in {self.spec}."
            )
        return grouped_spec(data.spec.shape, self.spec)

    def run(self, data: Column) -> Column:
        with blaming_owner(data.sizes):
            tensors = tensor_proto.parse_tensors(entries(data).ragged(), self.spec)
        return grouped(data.shapes, tensors, self.spec)


def _check_bytes(name: str, data: Node) -> None:
    if not data.spec.is_bytes:
        raise ShapeError(f"{name} takes byte strings, not {data.spec}.")
