"""Make a new workspace, empty or holding the sample."""

import re
from pathlib import Path

from owd_core.errors import OwdError
from owd_core.params import shipped
from owd_flows.workspace import (
    MANIFEST,
    ROLES,
    STATE_FILES,
    Workspace,
    code,
    git,
    manifest_text,
    parameters,
    sources,
    storage,
)

IGNORED = "/.owd/\n/out/\n/reports/\n/sample/\n" + "".join(f"/data/{role}\n" for role in ROLES)
DVC_FILES = (".dvc/config", ".dvc/.gitignore", ".dvcignore")
RESERVED = (".git", ".gitignore", ".dvc", "data", "out", "reports", "sample", *STATE_FILES)


def create(folder: Path, profile: str = "small", sample: bool = False) -> Workspace:
    """Make a workspace with every role empty, or holding the composed sample."""
    workspace = Workspace(folder.resolve())
    root = workspace.root
    if (root / MANIFEST).exists():
        raise OwdError(f"{root} is already a workspace.")
    if root.is_file():
        raise OwdError(f"{root} is a file. Name a folder.")
    if taken := [name for name in RESERVED if (root / name).exists()]:
        raise OwdError(f"{root} already holds {', '.join(taken)}, which a workspace needs. Name a new folder.")

    from owd_core.pretrained.runtime import best_precision

    changes = {} if profile == "small" else parameters.profile(profile)
    changes |= parameters.profile("sample") if sample else {}
    changes["precision"] = best_precision()

    for role in ROLES:
        (root / "data" / role).mkdir(parents=True)
    git.run(workspace, "init", "--quiet", "--initial-branch=main")
    workspace.write(".gitignore", IGNORED)
    with storage.open_dvc(workspace, create=True) as repo, repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)
    storage.track(workspace, ROLES)
    workspace.write("params.yaml", shipped("params.yaml").read_text(encoding="utf-8"))
    parameters.update(workspace, changes, resolve=False)
    code.refresh(workspace)
    workspace.write(MANIFEST, manifest_text(re.sub(r"[^\w-]+", "-", root.name), []))
    git.commit(workspace, "Create the workspace", ".gitignore", *DVC_FILES, *STATE_FILES)

    if sample:
        from owd_core.demo import compose

        for source in compose(root / "sample"):
            sources.add(workspace, source)
    return workspace
