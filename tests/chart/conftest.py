import pytest


@pytest.fixture(autouse=True, params=["3", "4"], ids="helm{}".format)
def helm_version(request, monkeypatch):
    """Every test of the chart runs with each major version of Helm."""
    monkeypatch.setenv("LAB_HELM", request.param)
    return request.param
