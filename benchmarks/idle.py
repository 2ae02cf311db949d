"""`owd run` with nothing changed, against an empty Prefect flow.

    python -m benchmarks.idle WORKSPACE

The workspace is run once first, untimed. Both sides are whole processes, and use the server in
PREFECT_API_URL if it is set, else Prefect's temporary one. A schedule starts the flow itself rather
than the command, so that is timed as well.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import seconds
from owd_flows.executors.prefect_server import prefect_home
from owd_flows.workspace import Workspace

EMPTY = "from prefect import flow\n@flow\ndef empty(): pass\nempty()"
SCHEDULED = "import sys\nfrom owd_flows.pipeline import pipeline\npipeline(sys.argv[1], scheduled=True)"


def python(arguments: list[str]) -> None:
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    workspace = Workspace.find(args.workspace)
    os.environ.update(prefect_home(workspace), PREFECT_SERVER_EPHEMERAL_ENABLED="true", PREFECT_LOGGING_LEVEL="ERROR")
    commands = {
        "empty Prefect flow": ["-c", EMPTY],
        "owd run": ["-m", "owd_flows", "-C", str(workspace.root), "run"],
        "scheduled flow": ["-c", SCHEDULED, str(workspace.root)],
    }
    python(commands["owd run"])
    rounds = [{name: seconds(python, command) for name, command in commands.items()} for _ in range(args.repeats)]
    medians = {name: statistics.median(each[name] for each in rounds) for name in commands}
    for name, median in medians.items():
        print(f"{name:<20} {median:6.2f} s  {median / medians['empty Prefect flow']:5.2f}x")


if __name__ == "__main__":
    main()
