"""Saying why the parser refused a record."""

from collections.abc import Collection

from feedline.core.column import RaggedColumn
from feedline.core.errors import DataError
from feedline.core.spec import Spec
from feedline.core.text import counted, did_you_mean, listing
from feedline.formats.tfrecord.example import wire
from feedline.formats.tfrecord.example.field import Field
from feedline.formats.tfrecord.example.survey import Survey, not_an_example


def unfit(payloads: RaggedColumn, row: int, field: Field) -> DataError:
    """The error for a record that lacks `field`, or has it with another kind or length."""
    survey = _survey(payloads, row)
    seen = survey.sightings.get((field.key, field.is_list))
    if seen is None or not seen.kinds:
        return _missing(survey, row, field)
    if seen.kind != wire.KIND_NAMES[field.kind]:
        return wrong_kind(field, seen.kind, row)
    if seen.lengths is None or seen.lengths[0] == field.width:
        return not_an_example(row)  # The count is right, so a value is malformed.
    varying = Spec(field.spec.dtype, [None])
    advice = f"Declare the size that it has, or if its length varies, write {field.key!r}: '{varying}'."
    return field.mismatch(
        f"this record has {counted(seen.lengths[0], 'value')}, not {field.width:,}", row, advice
    )


def wrong_kind(field: Field, kind: str, row: int) -> DataError:
    advice = f"Declare it as '{Spec(kind, field.spec.shape)}'."
    if kind == "bytes":
        advice = "Declare it as 'bytes[]', and decode it in a map, as with fl.decode_raw or fl.parse_tensor."
    return field.mismatch(f"this record stores it as {kind}", row, advice)


def unknown_key(payloads: RaggedColumn, row: int, known: Collection[Field]) -> DataError:
    unknown = _survey(payloads, row).sightings.keys() - {(field.key, field.is_list) for field in known}
    if not unknown:
        return not_an_example(row)
    key, _ = min(unknown)
    return DataError(f"this record has a feature {key!r} that was not expected.", feature=key, row=row)


def _missing(survey: Survey, row: int, field: Field) -> DataError:
    key, keys = field.key, [key for key, _ in survey.sightings]
    default = "[]" if not field.spec.is_static else "b''" if field.spec.is_bytes else "0"
    advice = (
        f"If only some records have it, give it a default:  fl.Feature('{field.spec}', default={default})"
    )
    if (key, field.is_list) in survey.sightings:
        problem = f"feature {key!r} has no value in this record."
    elif key in keys:
        kind, argument = ("plain feature", "features") if field.is_list else ("feature list", "feature_lists")
        problem, advice = f"{key!r} is a {kind} in this record.", f"Declare it in {argument}={{...}}."
    else:
        problem = f"this record has no feature {key!r}.{did_you_mean(key, keys)}"
        advice = f"Its features are {listing(sorted(keys))}.\n{advice}"
    return DataError(problem, advice, feature=key, row=row)


def _survey(payloads: RaggedColumn, row: int) -> Survey:
    try:
        return Survey.of(payloads.take(slice(row, row + 1)))
    except DataError:
        raise not_an_example(row) from None
