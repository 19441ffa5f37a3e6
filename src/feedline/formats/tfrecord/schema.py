"""Which features records have: declared or inferred, and the parsers that follow from that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedline.core import tree
from feedline.core.column import Column, RaggedColumn
from feedline.core.dim import Dim, Size
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Spec
from feedline.core.text import did_you_mean, listing
from feedline.core.values import to_column
from feedline.formats.feature import Feature
from feedline.formats.tfrecord.declaration import Declaration
from feedline.formats.tfrecord.example.field import Composite, Field
from feedline.formats.tfrecord.example.parser import Parser
from feedline.formats.tfrecord.example.survey import Survey


@dataclass(frozen=True, eq=False)
class Schema:
    """The features of some records, by name."""

    features: dict[str, Field | Composite]
    nesting: tree.Tree = None  # The shape of an element, with names as leaves. None for a flat dict.
    survey: Survey | None = field(default=None, repr=False)  # What it was inferred from, if it was.
    closed: bool = False  # Whether a record with any other key is an error.

    @classmethod
    def declared(
        cls, features: Mapping[str, Any] | None, feature_lists: Mapping[str, Any] | None = None
    ) -> "Schema":
        """The schema of `features=` and `feature_lists=`, which map names to specs or `Feature`s."""
        declaration = Declaration()
        for argument, given in (("features", features), ("feature_lists", feature_lists)):
            if given is not None and not isinstance(given, Mapping):
                advice = f"Write {argument}={{'label': 'int64[]', 'ids': 'int64[?]'}}."
                raise ArgumentError(f"{argument} must map names to specs, not be {given!r}.", advice)
            for name, value in (given or {}).items():
                declaration.add(name, value, is_list=argument == "feature_lists")
        if not declaration.features:
            raise ArgumentError(
                "no feature is declared.", "Name at least one, or leave features out to infer them."
            )
        return cls(declaration.features)

    @classmethod
    def inferred(cls, survey: Survey) -> "Schema":
        """The narrowest schema that fits what a survey saw."""
        fields: dict[str, Field | Composite] = {}
        for name, seen in survey.features.items():
            spec = seen.spec(survey.records)
            fields[name] = Field(
                seen.key, spec, None if spec.is_static else to_column([[]], spec), seen.is_list
            )
        return cls(fields, survey=survey, closed=True)

    @property
    def specs(self) -> dict[str, Spec]:
        return {name: feature.spec for name, feature in self.features.items()}

    @property
    def names(self) -> tree.Tree:
        """An element's tree, with each feature's name as its leaf. Only written files have it nested."""
        return {name: name for name in self.features} if self.nesting is None else self.nesting

    def select(self, names: Iterable[str]) -> "Schema":
        """Only these features, as a flat dict."""
        for name in (names := list(names)):
            if name not in self.features:
                raise ArgumentError(
                    f"the records have no feature {name!r}.{did_you_mean(name, self.features)}",
                    f"Their features are {listing(self.features, 40)}.",
                )
        return Schema({name: self.features[name] for name in names}, survey=self.survey)

    def parser(self, names: Iterable[str] | None = None) -> "SchemaParser":
        """A function from a column of payloads to the columns of these features, or of all."""
        return SchemaParser(self, list(self.features if names is None else names))

    def as_arguments(self) -> str:
        """The `features=` and `feature_lists=` that declare an inferred schema, as source code."""
        lines: dict[str, list[str]] = {"features": [], "feature_lists": []}
        for name, each in self.features.items():
            assert isinstance(each, Field) and self.survey
            spec = str(each.spec).replace("steps", "?")  # One name would tie all lists to one length.
            optional = self.survey.sightings[each.key, each.is_list].present < self.survey.records
            feature = Feature(spec, [] if optional else None, key=None if each.key == name else each.key)
            value = feature if optional or each.key != name else spec
            lines["feature_lists" if each.is_list else "features"].append(f"    {name!r}: {value!r},\n")
        return ", ".join(f"{argument}={{\n{''.join(each)}}}" for argument, each in lines.items() if each)


class SchemaParser:
    """Parses some of a schema's features. Threads can share one."""

    def __init__(self, schema: Schema, names: Sequence[str]) -> None:
        self.schema = schema
        self.features = {name: schema.features[name] for name in names}
        wanted = dict.fromkeys(part for each in self.features.values() for part in _parts(each))
        others = [part for each in schema.features.values() for part in _parts(each) if part not in wanted]
        self.parser = Parser(list(wanted), others if schema.closed else None)
        self.shared = _shared_sizes({name: each.spec for name, each in self.features.items()})

    def __call__(self, payloads: RaggedColumn) -> dict[str, Column]:
        """Each feature's column. Raises a `DataError` with the row of the first bad record."""
        try:
            return self._parse(payloads)
        except DataError as error:
            first = error
        while first.row:  # The checks run one after another, so a later one may fail on an earlier row.
            try:
                self._parse(payloads.take(slice(first.row)))
                break
            except DataError as error:
                first = error
        if self.schema.survey and first.feature is not None and first.row is not None:
            first.advice = self._wider_schema(
                self.schema.survey, payloads.take(slice(first.row, first.row + 1))
            )
        raise first

    def _parse(self, payloads: RaggedColumn) -> dict[str, Column]:
        parts = self.parser(payloads)
        columns = {
            name: parts[each] if isinstance(each, Field) else each.assemble([parts[p] for p in each.parts])
            for name, each in self.features.items()
        }
        _check_sizes(self.shared, columns)
        return columns

    def _wider_schema(self, survey: Survey, record: RaggedColumn) -> str:
        """The advice for a record that breaks an inferred schema."""
        try:
            wider = survey + Survey.of(record)
        except DataError:
            return ""
        names = list(wider.features if self.schema.closed else self.schema.features)
        mixed = [name for name in names if len(wider.features[name].kinds) > 1]
        advice = f"The features were inferred from {survey.records:,} records."
        if mixed:
            advice += f" No spec fits {listing(mixed)}, whose type differs between records."
        if fitting := [name for name in names if name not in mixed]:
            arguments = Schema.inferred(wider).select(fitting).as_arguments()
            advice += f" To read {'the rest' if mixed else 'this one too'}, pass:\n{arguments}"
        return advice


def _shared_sizes(specs: Mapping[str, Spec]) -> dict[Size, list[tuple[str, int]]]:
    """The unknown sizes that stand in several places, and those features and axes."""
    uses: dict[Size, list[tuple[str, int]]] = {}
    for name, spec in specs.items():
        for axis, size in enumerate(spec.outer):
            if isinstance(size, Dim):
                uses.setdefault(size, []).append((name, axis))
    return {dim: places for dim, places in uses.items() if len(places) > 1}


def _check_sizes(shared: dict[Size, list[tuple[str, int]]], columns: Mapping[str, Column]) -> None:
    for dim, ((first, first_axis), *others) in shared.items():
        expected = columns[first].shapes[:, first_axis]
        for name, axis in others:
            sizes = columns[name].shapes[:, axis]
            if (differs := sizes != expected).any():
                row = int(differs.argmax())
                raise DataError(
                    f"{first!r} and {name!r} share the size '{dim}', but in this record it is "
                    f"{expected[row]:,} for {first!r} and {sizes[row]:,} for {name!r}.",
                    "If they may differ, give their sizes different names, or write ? for them.",
                    feature=name,
                    row=row,
                )


def _parts(feature: Field | Composite) -> Sequence[Field]:
    return [feature] if isinstance(feature, Field) else feature.parts
