"""Digests of the code that a function can run, so that a stored result is made again when that code changes.

A digest follows names, not files: from a function to the definitions that it mentions, and into those methods
whose names the code reached so far uses. Comments, docstrings and the wording of errors do not count.
"""

import ast
import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent
UNTRACKED = ("owd_core.params", "owd_core.progress", "owd_core.cache", "owd_core.code")
"""They check parameters, report and store, but shape no result."""

Symbol = tuple[str, str]  # a module, and a name in it


def code_digest(module: str, name: str, package: Path = PACKAGE) -> str:
    """Covers the top-level definition `name`, all that it reaches, and the data files beside those modules."""
    sources: dict[Symbol, bytes] = {}
    queue, attributes = [(module, name)], set()
    methods: list[Symbol] = []
    while queue:
        owner, name = symbol = queue.pop()
        if symbol not in sources and owner not in UNTRACKED:
            definitions, imports = _parse(owner, package)
            if name in imports:
                sources[symbol] = b""
                queue.append(imports[name])
            elif name in definitions:
                sources[symbol] = ast.unparse(definitions[name]).encode()
                methods += [(owner, key) for key in definitions if key.startswith(f"{name}.")]
                for node in ast.walk(definitions[name]):
                    if isinstance(node, ast.Name):
                        queue.append((owner, node.id))
                    elif isinstance(node, ast.Attribute):
                        attributes.add(node.attr)
                        if isinstance(node.value, ast.Name) and node.value.id in imports:  # `module.function`
                            queue.append((".".join(imports[node.value.id]), node.attr))
        if not queue:
            queue = [each for each in methods if each not in sources and each[1].partition(".")[2] in attributes]
    folders = {file.parent for owner, _ in sources if (file := _locate(owner, package))} - {package}
    data = [file for folder in folders for file in folder.glob("[!.]*.*") if file.suffix != ".py"]
    parts = sorted([*filter(None, sources.values()), *(file.read_bytes() for file in data)])
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def stage_digest(stage: str) -> str:
    return code_digest(f"owd_core.stages.{stage}", "run")


class _Essentials(ast.NodeTransformer):
    """Drops what cannot change a result: docstrings, fields without a default, imports and error messages."""

    def visit(self, node: ast.AST) -> ast.AST | None:
        match node:
            case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None) | ast.Import() | ast.ImportFrom():
                return None
            case ast.Raise():
                return ast.Raise()
        return self.generic_visit(node)


@cache
def _parse(module: str, package: Path) -> tuple[dict[str, ast.AST], dict[str, Symbol]]:
    """A module's definitions by name, with methods as `Class.method`; and the names that it imports."""
    file = _locate(module, package)
    tree = ast.parse(file.read_bytes() if file else "")
    imports = {
        alias.asname or alias.name: (node.module, alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }
    _Essentials().visit(tree)
    definitions: dict[str, ast.AST] = {}
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and not node.bases:  # a base class may call methods that we never name
            for method in [each for each in node.body if isinstance(each, ast.FunctionDef) and each.name[:2] != "__"]:
                node.body.remove(method)
                definitions[f"{node.name}.{method.name}"] = method
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            definitions[node.name] = node
        else:
            names = (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
            definitions |= {each.id: node for each in names}
    return definitions, imports


def _locate(module: str, package: Path) -> Path | None:
    top, *parts = module.split(".")
    path = package.joinpath(*parts)
    files = (path / "__init__.py", path.with_suffix(".py")) if top == package.name else ()
    return next((file for file in files if file.is_file()), None)
