"""Edits to a workspace's `params.yaml`. Each is checked first, and keeps the file's comments."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from owd_core.errors import OwdError
from owd_core.params import Params, shipped
from owd_core.pretrained.weights import pin
from owd_flows.workspace import Workspace

CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Values by dotted key."""
    flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            flat[str(name)] = value
    return flat


def profile(name: str) -> dict[str, Any]:
    return flatten(yaml.safe_load(shipped(f"profiles/{name}.yaml").read_bytes()))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    changes = {}
    for assignment in assignments:
        key, _, value = assignment.partition("=")
        if not value.strip():
            raise OwdError(f"--set {assignment} has no value. Write KEY=VALUE, such as train.epochs=20.")
        try:
            changes[key.strip()] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise OwdError(f"The value in --set {assignment} is not valid YAML: {error}") from error
    return changes


def update(workspace: Workspace, changes: Mapping[str, Any], resolve: bool = True) -> Params:
    """Apply changes, and give any missing key its default.

    With `resolve`, what the file only points to is written into it, where DVC can see it change: the
    revision of each model, and the names in a file of novel classes.
    """
    editor = _editor()
    try:
        tree = editor.load((workspace.root / "params.yaml").read_bytes())
    except (OSError, YAMLError) as error:
        raise OwdError(f"params.yaml cannot be read: {error}") from error
    if not isinstance(tree, dict):
        raise OwdError(f"params.yaml holds no parameters. Restore it with git, or copy {shipped('params.yaml')}.")
    written = flatten(tree)
    params = Params.load(shipped("params.yaml")).changed({**written, **changes})
    if CREDENTIALS.search(params.memory.uri or ""):
        raise OwdError(
            "memory.uri holds a password, which git and MLflow would keep. "
            "Take USER:PASSWORD@ out of it, and set OWD_MILVUS_TOKEN=USER:PASSWORD."
        )
    if resolve:
        params = _resolved(params, workspace, typed=set(changes))
    values = flatten(params.model_dump(mode="json"))
    edits = {key: value for key, value in values.items() if key not in written or written[key] != value}
    for key, value in edits.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = _node(value)
    if edits:
        text = io.StringIO()
        editor.dump(tree, text)
        workspace.write("params.yaml", text.getvalue())
    return params


@contextmanager
def tentatively(workspace: Workspace) -> Iterator[None]:
    """Undo the edits made within if they lead to a refusal, so that a mistyped --set does not stay."""
    before = workspace.text("params.yaml")
    try:
        yield
    except OwdError:
        workspace.write("params.yaml", before)
        raise


def _resolved(params: Params, workspace: Workspace, typed: set[str]) -> Params:
    def base(key: str) -> Path:
        """A relative path starts where it was written: on the command line, or in the file."""
        return Path.cwd() if key in typed else workspace.root

    changes: dict[str, Any] = {}
    for key, reference in params.models().items():
        with chdir(base(key)):
            changes[key] = pin(reference)
    if isinstance(params.evaluate.novel, str):
        from owd_core.evaluation.groups import novel_names

        changes["evaluate.novel"] = novel_names(params.evaluate.novel, base("evaluate.novel"))
    return params.changed(changes)


def _node(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    names = CommentedSeq(map(DoubleQuotedScalarString, value))  # unquoted, a class called "no" reads as false
    names.fa.set_flow_style()
    return names


def _editor() -> YAML:
    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 1 << 16
    editor.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return editor
