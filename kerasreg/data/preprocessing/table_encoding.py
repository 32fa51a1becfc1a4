"""Encoding of a table's columns as model inputs."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from kerasreg.data.preprocessing.registry import Config, register_preprocessor
from kerasreg.data.specs import InputSpec
from kerasreg_base.errors import KerasregError, format_names

if TYPE_CHECKING:
    from kerasreg.data.preprocessing.cells import Cells

MAX_CATEGORIES = 100
# Standardized values are clipped, so that one outlier cannot dominate a row.
_MAX_Z_SCORE = 10.0
_IDENTIFIER_NAME = re.compile(
    r"(^|[\W_])(?i:id|key|index|row|rownames|no|nr|number)$|[a-z]I[dD]$|^(?i:unnamed|id[\W_])"
)


@dataclass(frozen=True)
class Column:
    """The encoding of one column. The field names are stored in cards.

    A number or a date is standardized, and followed by a missing-value indicator if `flags_blanks` is true.
    A category is one-hot encoded over `categories`, with all zeros for any other value.
    """

    name: str
    kind: str
    mean: float = 0.0
    deviation: float = 1.0
    flags_blanks: bool = False
    categories: list[str] = field(default_factory=list)

    def encode(self, cells: "Cells") -> np.ndarray:
        if self.kind == "category":
            codes = cells.get_category_indices(self.name, self.categories)
            return codes[:, None] == np.arange(len(self.categories))
        values = cells.parse_values(self.name, self.kind)
        z_scores = np.nan_to_num(np.clip((values - self.mean) / self.deviation, -_MAX_Z_SCORE, _MAX_Z_SCORE))
        return np.stack([z_scores, np.isnan(values)], axis=1) if self.flags_blanks else z_scores[:, None]


@register_preprocessor
@dataclass(frozen=True)
class TableEncoding:
    """The `Preprocessor` of tables: the encoding of each column, fitted on the training rows.

    Attributes:
        columns: The encodings of the input columns, in the order of the features.
        targets: The target columns' names, by task.
        dropped: The reason why each unused column was dropped, by column name.
    """

    kind: ClassVar[str] = "table"

    columns: list[Column]
    targets: dict[str, str]
    dropped: dict[str, str]

    @classmethod
    def fit(cls, cells: "Cells", rows: np.ndarray, targets: dict[str, str], ignore: Sequence[str]) -> "TableEncoding":
        """Fit an encoding on `rows` for all columns other than `targets` and `ignore`."""
        columns, drop_reasons = [], {}
        for name in sorted(set(cells.frame.columns) - set(targets.values())):
            column_or_reason = "ignored" if name in ignore else _fit_column(cells, name, rows)
            if isinstance(column_or_reason, Column):
                columns.append(column_or_reason)
            else:
                drop_reasons[name] = column_or_reason
        if not columns:
            reasons = format_names(f"{name} ({reason})" for name, reason in drop_reasons.items()) or "none"
            raise KerasregError(f"{cells.path} has no usable input column. Dropped columns: {reasons}.")
        return cls(columns, targets, drop_reasons)

    @classmethod
    def from_config(cls, config: Config) -> "TableEncoding":
        return cls([Column(**column) for column in config["columns"]], config["targets"], config["dropped"])

    def get_config(self) -> Config:
        return {"kind": self.kind} | asdict(self)

    @property
    def input_spec(self) -> InputSpec:
        """The specification of the result of `encode`."""
        widths = (len(column.categories) or (2 if column.flags_blanks else 1) for column in self.columns)
        return InputSpec("table", (sum(widths),), "float32", (-_MAX_Z_SCORE, _MAX_Z_SCORE))

    @property
    def target_names(self) -> dict[str, str]:
        """The target columns' names, by task."""
        return self.targets

    @property
    def column_names(self) -> list[str]:
        """The names of the input columns."""
        return [column.name for column in self.columns]

    def encode(self, cells: "Cells") -> np.ndarray:
        if missing_names := [name for name in self.column_names if name not in cells.frame.columns]:
            raise KerasregError(f"{cells.path} lacks the input columns {format_names(map(repr, missing_names))}.")
        return np.concatenate([column.encode(cells) for column in self.columns], axis=1, dtype="float32")

    def find_out_of_distribution_columns(self, cells: "Cells") -> list[str]:
        """Return a description of each column that has unseen categories or clipped values."""
        descriptions = []
        for column in self.columns:
            if len(column.categories) >= MAX_CATEGORIES:
                continue
            x = column.encode(cells)
            is_outlier = ~x.any(axis=1) if column.kind == "category" else np.abs(x[:, 0]) >= _MAX_Z_SCORE
            if is_outlier.any():
                value = cells.frame[column.name].iloc[is_outlier.argmax()]
                descriptions.append(f"{column.name} (such as {value[:40]!r})")
        return descriptions

    def describe(self) -> str:
        kinds = [column.kind for column in self.columns]
        kind_counts = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
        dropped_columns = format_names((f"{name} ({reason})" for name, reason in self.dropped.items()), 10)
        return f"columns: {kind_counts}" + (f"; dropped: {dropped_columns}" if dropped_columns else "")


def _fit_column(cells: "Cells", name: str, rows: np.ndarray) -> Column | str:
    """Return the column's encoding, or the reason for dropping it."""
    kind = cells.infer_kind(name, rows)
    if kind == "category":
        counts = cells.get_categories(name).iloc[rows].value_counts()
        counts = counts.sort_index().sort_values(ascending=False, kind="stable")
        if len(counts) < 2:
            return "constant"
        if (counts == 1).sum() > 0.9 * (len(rows) - counts.get("", 0)) and len(counts) > 3:
            return "identifier"
        return Column(name, kind, categories=sorted(counts.index[:MAX_CATEGORIES]))
    values = cells.parse_values(name, kind)[rows]
    present_values = values[~np.isnan(values)]
    has_missing_values = len(present_values) < len(values)
    if present_values.min() == present_values.max() and not has_missing_values:
        return "constant"
    if kind == "number" and _is_identifier(name, cells.parse_values(name, kind)):
        return "identifier"
    return Column(name, kind, float(present_values.mean()), float(present_values.std()) or 1.0, has_missing_values)


def _is_identifier(name: str, values: np.ndarray) -> bool:
    """Detect row numbers, and unique integers with a name such as "id". In a sorted file they leak the target."""
    if (values % 1 != 0).any() or len(np.unique(values)) < len(values):
        return False
    return bool(_IDENTIFIER_NAME.search(name)) or (values[0] in (0, 1) and bool((np.diff(values) == 1).all()))
