"""The user's options for field selection and roles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from ..persistence import State, read_state
from ..redaction import Redactor
from .field import Role

_ASSIGNABLE_ROLES = [role.value for role in Role if role not in (Role.CONSTANT, Role.UNDECIDED)]


@dataclass(frozen=True)
class FieldOptions:
    """Names are dotted, as in `user.age`. In the three lists, a name includes its descendants."""

    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    id_field: str | None = None
    time_field: str | None = None
    by: str | None = None
    reveal: Sequence[str] = ()
    text_model: str | None = field(default=None, compare=False)  # A field stores its own.
    enum_names: frozenset[str] = frozenset()  # Declared by the input's schema, and not by the user.

    def __post_init__(self) -> None:
        for name, role in self.roles.items():
            if role not in _ASSIGNABLE_ROLES:
                raise ValueError(
                    f"{role!r}, given for {name!r}, is not a role: choose from {', '.join(_ASSIGNABLE_ROLES)}"
                )
        if len(names := [name for name, role in self.roles.items() if role == Role.TEMPLATE]) > 1:
            raise ValueError(f"only one field can have the role template, not {names[0]!r} and {names[1]!r}")
        if conflicts := sorted(set(self.features) & set(self.ignore)):
            raise ValueError(f"{conflicts[0]!r} is named both as a feature and as a field to ignore")
        for option in ("features", "ignore", "reveal"):
            names = getattr(self, option)
            object.__setattr__(self, option, (names,) if isinstance(names, str) else tuple(names))
        object.__setattr__(self, "roles", {name: str(role) for name, role in self.roles.items()})

    @property
    def ignored_names(self) -> list[str]:
        """The names in `ignore`, and those with the role `ignored`."""
        return [*self.ignore, *(name for name, role in self.roles.items() if role == Role.IGNORED)]

    @cached_property
    def redactor(self) -> Redactor:
        """Ignored fields are removed like sensitive ones. The key and the id were asked for by name."""
        removed = [
            *self.ignored_names,
            *(name for name, role in self.roles.items() if role == Role.SENSITIVE),
        ]
        revealed = [name for name in self.reveal if not includes_field(removed, name)]
        inspected = [name for name in (*self.features, self.time_field) if name and name not in self.roles]
        inspected = [name for name in inspected if not includes_field(revealed, name)]
        return Redactor([*revealed, *filter(None, (self.by, self.id_field))], removed, inspected)

    def to_state(self) -> State:
        return {
            "features": list(self.features),
            "ignore": list(self.ignore),
            "roles": dict(self.roles),
            "id_field": self.id_field,
            "time_field": self.time_field,
            "by": self.by,
            "reveal": list(self.reveal),
        } | ({"enum_names": sorted(self.enum_names)} if self.enum_names else {})

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "field options") as stored:
            return cls(
                features=stored["features"],
                ignore=stored["ignore"],
                roles=stored["roles"],
                id_field=stored["id_field"],
                time_field=stored["time_field"],
                by=stored["by"],
                reveal=stored["reveal"],
                enum_names=frozenset(stored["enum_names"] if "enum_names" in state else ()),
            )


def includes_field(names: Iterable[str], name: str) -> bool:
    """Whether `name` is one of `names`, or nested under one."""
    return any(name == parent or name.startswith(f"{parent}.") for parent in names)
