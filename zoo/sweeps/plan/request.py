"""What a user asks of a sweep, checked."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

T = TypeVar("T")


def checked(kind: type[T], values: Mapping[str, Any], where: str = "") -> T:
    """The values as a model of pydantic or a dataclass, or a message on the first that does not fit."""
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        advice = " For 10% of the nodes, pass 0.1." if name.endswith("fractions") else ""
        raise ValueError(f"{where}{name}: {first['msg']}, got {first['input']!r}.{advice}") from None


def _listed(values: Any) -> list[Any]:
    """One value or several as a list of Python's own values, rounded so that ``3 * 0.1`` is 0.3."""
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    plain = [value.item() if hasattr(value, "item") else value for value in several]
    return [round(value, 10) if isinstance(value, float) else value for value in plain]


Several = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed)]
Axis = Annotated[Several[T], AfterValidator(lambda values: sorted(set(values)))]


class Request(BaseModel, strict=True):
    """The arguments of ``zoo.sweep`` that say which cells there are. Each axis is distinct and ascending."""

    models: Several[str]
    seeds: Axis[Annotated[int, Field(ge=0)]]
    train_fractions: Axis[Annotated[float, Field(gt=0, le=1)]]
    test_fractions: Axis[Annotated[float, Field(gt=0, le=1)]]
    preset: str | None
    options: dict[str, Any]
    model_options: Mapping[str, Mapping[str, Any]]
    baseline: bool
    margin: Annotated[float, Field(ge=0)]
