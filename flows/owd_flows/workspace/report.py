"""A version's report: the page that its `evaluate` stage stored, with the version's identity put in."""

import yaml

from owd_core.evaluation.report.stamp import Stamp, stamped
from owd_core.stages.outputs import output_of
from owd_flows.workspace import Workspace, git, storage, versions
from owd_flows.workspace.versions import Version


def report_of(workspace: Workspace, version: Version) -> str:
    def rules(version: Version) -> tuple[str, str]:
        params = yaml.safe_load(git.show(workspace, version.commit, "params.yaml"))
        return version.data["val"], params["evaluate"]["protocol"]

    earlier = [each for each in versions.history(workspace) if each.version < version.version]
    previous = earlier[-1] if earlier else None
    stamp = Stamp(
        workspace.name,
        version.version,
        version.commit,
        version.date,
        version.metrics.get("AP"),
        previous=previous.version if previous else None,
        previous_ap=previous.metrics.get("AP") if previous else None,
        comparable=previous is not None and rules(previous) == rules(version),
    )
    page = storage.fetch_output(workspace, version.commit, output_of("evaluate")) / "report.html"
    return stamped(page.read_bytes().decode(), stamp)
