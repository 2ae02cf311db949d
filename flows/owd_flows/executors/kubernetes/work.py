"""One stage's work in one workspace, and the digest that tells whether its inputs are still the same."""

from dataclasses import dataclass
from pathlib import Path

from owd_core.cache import digest
from owd_core.stages.outputs import inputs_of, output_of, progress_file

OWNER_LABEL = "owd/workspace"


def owner_labels(workspace: Path) -> dict[str, str]:
    return {OWNER_LABEL: digest(str(workspace))}


@dataclass(frozen=True)
class Work:
    workspace: Path
    stage: str
    role: str = ""

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.role}" if self.role else self.stage

    @property
    def labels(self) -> dict[str, str]:
        return {**owner_labels(self.workspace), "owd/stage": self.name}

    @property
    def output(self) -> Path:
        return self.workspace / output_of(self.stage, self.role)

    @property
    def progress(self) -> Path:
        return progress_file(self.workspace, self.stage, self.role)

    @property
    def temporary_outputs(self) -> Path:
        """Where Jobs leave their results. DVC empties `output` whenever a driver starts the stage."""
        return self.workspace / ".owd" / "jobs" / self.name

    def dependencies(self) -> list[Path]:
        return inputs_of(self.workspace, self.stage, self.role)

    def inputs_digest(self) -> str:
        """Other stages' outputs count by content. Sources, which hold the images, count by their listing."""
        inputs = [
            _listing(path) if path.is_relative_to(self.workspace / "data") else path for path in self.dependencies()
        ]
        return digest(self.workspace / "params.yaml", inputs)


def _listing(folder: Path) -> list[tuple[str, int, int]]:
    stats = ((file, file.stat()) for file in sorted(folder.rglob("*")) if file.is_file())
    return [(str(file), stat.st_size, int(stat.st_mtime)) for file, stat in stats]
