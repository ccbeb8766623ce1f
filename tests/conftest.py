import os
from pathlib import Path

import pytest

from support.processor import LACKS

# ONNX Runtime reports usage to its maker unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("MODELET", str(Path(__file__).parent.parent / "target/debug/modelet"))


def fail_if_skipped_in_ci(report):
    is_excused = report.skipped and (hasattr(report, "wasxfail") or LACKS in report.longrepr[-1])
    if report.skipped and not is_excused and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"CI runs every test, but this one could not: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
