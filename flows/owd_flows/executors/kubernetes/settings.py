"""The cluster file: where stages run, and with what. `infra/cluster.yaml` explains each key."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from owd_core.errors import OwdError
from owd_core.params import shipped
from owd_core.stages.outputs import SHARDED

VERSION = 1


class Settings(BaseModel):
    # Kubernetes wants strings where people write numbers: `cpu: 2`, `OWD_CACHE_GB: 500`.
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Resources(Settings):
    """What each pod of a stage gets, and how many there are."""

    cpu: Annotated[str, Field(pattern=r"^(\d+m|\d*\.?\d+)$")] = "2"
    memory: Annotated[str, Field(pattern=r"^\d*\.?\d+[MGT]i?$")] = "8Gi"
    gpus: NonNegativeInt = 0
    shards: PositiveInt = 1
    processes: PositiveInt = 1
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()

    @property
    def threads(self) -> int:
        """Per process. Left alone, torch would start one for each core of the node."""
        cores = float(self.cpu.removesuffix("m")) / (1000 if self.cpu.endswith("m") else 1)
        return max(1, int(cores / self.processes))


class Volume(Settings):
    mount: PurePosixPath
    source: dict[str, Any]  # as in a pod's `volumes`, without the name
    read_only: bool = False


class Cluster(Settings):
    version: int = VERSION
    context: str | None = None
    kubeconfig: Path | None = None
    namespace: str
    image: str
    image_pull_secrets: tuple[str, ...] = ()
    service_account: str = "owd-stage"
    volumes: tuple[Volume, ...]
    env: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    retries: NonNegativeInt = 2
    start_timeout: PositiveInt = 900
    defaults: Resources = Resources()
    stages: dict[str, Resources] = {}

    def resources(self, stage: str) -> Resources:
        own = self.stages.get(stage, Resources())
        return self.defaults.model_copy(update=own.model_dump(exclude_unset=True))

    def check_processes(self, processes: int) -> None:
        """The number of training processes changes the result, so the parameters must state it too."""
        if (own := self.resources("train").processes) != processes:
            raise OwdError(
                f"train.processes is {processes} in params.yaml and {own} in the cluster file. "
                f"Use `owd run --set train.processes={own}`, or change the cluster file."
            )

    def check_shares(self, folder: Path) -> None:
        if not any(folder.is_relative_to(each.mount) and not each.read_only for each in self.volumes):
            raise OwdError(
                f"Pods would not see {folder}: no writable volume of the cluster file "
                "is mounted at or above it. Keep it on a shared volume, at the same path here and in pods."
            )

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this owd reads version {VERSION}, not {version}; upgrade owd")
        return version

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.kubeconfig and not self.context:
            raise ValueError("context: name one of the kubeconfig's contexts; its current one is never used")
        known = yaml.safe_load(shipped("dvc.yaml").read_bytes())["stages"]
        if unknown := [name for name in self.stages if name not in known]:
            raise ValueError(f"stages.{unknown[0]}: no such stage; they are {', '.join(known)}")
        for key, stages in (("shards", SHARDED), ("processes", ("train",))):
            for name, entry in [("defaults", self.defaults), *self.stages.items()]:
                if getattr(entry, key) > 1 and name not in stages:
                    raise ValueError(f"{name}.{key}: only {', '.join(stages)} can have more than one")
        train = self.resources("train")
        if train.gpus not in (0, train.processes):
            raise ValueError(f"train.processes: one process drives one GPU, so set it to {train.gpus}")
        return self


def load_cluster(file: Path) -> Cluster:
    try:
        cluster = Cluster.model_validate(yaml.safe_load(file.read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise OwdError(f"The cluster file {file} cannot be read: {error}") from error
    except ValidationError as error:
        faults = [_in_words(fault) for fault in error.errors()]
        raise OwdError("\n  ".join([f"The cluster file {file} is not valid:", *faults])) from None
    if cluster.kubeconfig:
        return cluster.model_copy(update={"kubeconfig": file.parent / cluster.kubeconfig.expanduser()})
    return cluster


def _in_words(fault: Any) -> str:
    key = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    example = "500m or 2" if key.endswith("cpu") else "512Mi or 8Gi"
    cause = {
        "extra_forbidden": "unknown key",
        "missing": "this key is missing",
        "string_pattern_mismatch": f"write a quantity such as {example}, not {fault['input']!r}",
        "value_error": fault["msg"].removeprefix("Value error, "),
    }.get(fault["type"], f"{fault['msg']}, not {fault['input']!r}")
    return f"{key}: {cause}" if key else cause
