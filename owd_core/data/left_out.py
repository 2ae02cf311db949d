"""The account of what was not used, or not as it was written: every item by name, under its reason."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from owd_core.data.parquet import VERSION, check_version
from owd_core.data.text import read_json

NAMES_SHOWN = 3


@dataclass
class LeftOut:
    reasons: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)  # what was kept, but changed or doubted

    def add(self, reason: str, *names: str) -> None:
        if names:
            self.reasons.setdefault(reason, []).extend(names)

    def note(self, reason: str, *names: str) -> None:
        if names:
            self.notes.setdefault(reason, []).extend(names)

    def include(self, other: Self) -> None:
        for reason, names in other.reasons.items():
            self.add(reason, *names)
        for reason, names in other.notes.items():
            self.note(reason, *names)

    def lines(self) -> list[str]:
        return [
            f"{verb} {len(names):,} ({reason}): {'; '.join(names[:NAMES_SHOWN])}"
            + (f"; and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else "")
            for verb, account in (("Left out", self.reasons), ("Kept", self.notes))
            for reason, names in account.items()
        ]

    def write(self, folder: Path) -> None:
        tree = {"version": VERSION, "reasons": self.reasons, "notes": self.notes}
        (folder / "left_out.json").write_bytes(json.dumps(tree, ensure_ascii=False, indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / "left_out.json"
        tree = read_json(file, dict[str, Any])
        check_version(file, tree["version"])
        return cls(tree["reasons"], tree.get("notes", {}))
