"""`code.yaml`: a digest of each stage's source, so that DVC reruns the stages that an upgrade changed."""

import ast
import hashlib
from functools import cache
from pathlib import Path

import yaml

import owd_core
from owd_flows.workspace import Workspace, shipped

PACKAGE = Path(owd_core.__file__).parent


def stage_digest(stage: str, package: Path = PACKAGE) -> str:
    """Covers each module that the stage can import, and the data files beside them. Comments do not count."""
    reached: set[Path] = set()
    queue = [package / "stages" / f"{stage}.py"]
    while queue:
        if (module := queue.pop()) not in reached:
            reached.add(module)
            queue.extend(_read_module(module, package)[1])
    contents = {module: _read_module(module, package)[0] for module in reached}
    for folder in {module.parent for module in reached} - {package}:
        for file in folder.rglob("[!.]*"):
            if file.is_file() and file.suffix != ".py" and "__pycache__" not in file.parts:
                contents[file] = file.read_bytes()
    digest = hashlib.sha256()
    for file in sorted(contents):
        digest.update(file.relative_to(package).as_posix().encode() + hashlib.sha256(contents[file]).digest())
    return digest.hexdigest()[:16]


@cache
def _read_module(file: Path, package: Path) -> tuple[bytes, tuple[Path, ...]]:
    """A module's code without comments or docstrings, and the package's modules that it imports."""
    if not file.exists():
        return b"", ()
    tree = ast.parse(file.read_bytes())
    imports: list[Path | None] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [_locate(alias.name, package) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            parent = _locate(node.module, package)
            imports += [_locate(f"{node.module}.{alias.name}", package) or parent for alias in node.names]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [
                line for line in node.body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return ast.unparse(tree).encode(), tuple(filter(None, imports))


def _locate(module: str, package: Path) -> Path | None:
    top, *parts = module.split(".")
    if top != package.name:
        return None
    path = package.joinpath(*parts)
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def refresh(workspace: Workspace) -> None:
    """Bring `code.yaml` and `dvc.yaml` up to date. An edited graph stays until a release changes it."""
    graph = shipped("dvc.yaml").read_text(encoding="utf-8")
    digests = {"graph": hashlib.sha256(graph.encode()).hexdigest()[:16]}
    digests |= {stage: stage_digest(stage) for stage in yaml.safe_load(graph)["stages"]}
    recorded = workspace.read("code.yaml") if (workspace.root / "code.yaml").exists() else {}
    if recorded.get("graph") != digests["graph"]:
        workspace.write("dvc.yaml", graph)
    lines = [f'{name}: "{digest}"\n' for name, digest in digests.items()]
    workspace.write("code.yaml", "".join(["# Digests of the installed code, written by `owd run`.\n", *lines]))
