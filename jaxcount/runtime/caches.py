"""Results that are computed on demand stay out of a pickle, so using a model never changes it."""

from dataclasses import fields
from typing import Any


class PicklesFields:
    """A base for dataclasses that pickles their fields, and not their cached properties."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
