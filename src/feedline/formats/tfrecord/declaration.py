"""What users write in `features=`, checked and turned into fields."""

from typing import Any

from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError
from feedline.core.spec import VARIES, Scope, Spec
from feedline.formats.feature import Feature, attributed, default_column
from feedline.formats.tfrecord.example.field import Composite, Field


class Declaration:
    """Turns what users declare into fields, whose unknown sizes each know their feature."""

    def __init__(self) -> None:
        self.features: dict[str, Field | Composite] = {}
        self.keys: set[tuple[str, bool]] = set()
        self.scope: Scope = {}
        self.dims: dict[Dim, Dim] = {}

    def add(self, name: Any, value: Any, is_list: bool) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"a feature's name must be a string, not {name!r}.")
        if name in self.features:
            advice = f"Give the list another name:  '{name}_list': fl.Feature(spec, key={name!r})"
            raise ArgumentError(f"{name!r} is in both features and feature_lists.", advice)
        if not isinstance(value, str | Spec | Feature) and isinstance(value, Field | Composite):
            self.features[name] = value
            return
        try:
            feature = value if isinstance(value, Feature) else Feature(value)
            key = name if feature.key is None else feature.key
            spec = Spec(feature.spec, scope=self.scope)
            check_shape(spec, is_list)
            if (key, is_list) in self.keys:
                raise ArgumentError(
                    f"the key {key!r} is declared twice.", "Declare it once, and copy it in a map."
                )
        except ArgumentError as error:
            error.problem = f"cannot declare feature {name!r}: {error.problem}"
            raise
        self.keys.add((key, is_list))
        spec = attributed(spec, name, self.dims)
        self.features[name] = Field(key, spec, default_column(feature.default, spec), is_list).exactly()


def check_shape(spec: Spec, is_list: bool) -> None:
    """Raise unless the number of values in a record, or in a step, is enough to give its shape."""
    if spec.dtype.kind == "c":
        advice = "Declare its parts as floats. If write_tfrecords wrote it, leave features out or list names."
        raise ArgumentError(f"no list in a record holds {spec.dtype}.", advice)
    if is_list and not spec.rank:
        advice = f"Write '{Spec(spec.dtype, ['steps'])}' for one value a step."
        raise ArgumentError(f"{spec} lacks the first axis of a feature list, which is its steps.", advice)
    unknown = [size for size in spec.shape[is_list:] if isinstance(size, Dim)]
    if is_list and unknown and (unknown != [VARIES] or spec.levels != (1,)):
        advice = f"For steps of any length, write '{Spec(spec.dtype, ['steps', '*'])}'."
        raise ArgumentError(
            f"in {spec}, only the axis after the steps can vary, and it is written *.", advice
        )
    if not is_list and spec.is_nested:
        raise ArgumentError(f"{spec} has steps that differ in length.", "Declare it in feature_lists={...}.")
    if len(unknown) > 1:
        advice = f"Declare it as '{Spec(spec.dtype, [None])}', and reshape it in a map by its stored sizes."
        raise ArgumentError(
            f"a flat list of values cannot tell the {len(unknown)} unknown sizes of {spec}.", advice
        )
    if any(isinstance(size, Dim) and not size.symbol for size in spec.shape):
        advice = "Write a name or ? here, and state the relation with ds.ensure_spec(...)."
        raise ArgumentError(f"the sizes in {spec} cannot be arithmetic.", advice)
