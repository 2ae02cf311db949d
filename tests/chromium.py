"""A real browser, for the report and the servers' pages."""

import shutil
from contextlib import contextmanager

import pytest

NO_NETWORK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("there is no `chromium` on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", NO_NETWORK])
