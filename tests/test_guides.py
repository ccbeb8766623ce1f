"""The guides, as far as they need no cluster. `make test-guides` follows the rest."""

import re
import shlex

import pytest
import yaml
from huggingface_hub import HfApi

from lab.installation import render
from support import graphs, guides
from support.guides import Command, File

LOCAL = [page for page in guides.PAGES if any(getattr(s, "prints", "") for s in guides.halves(page)[0])]
STEPS = [step for page in guides.PAGES for step in guides.halves(page)[1]]
LINES = sorted({step.line for step in STEPS if isinstance(step, Command)})
MANIFESTS = [step for step in STEPS if isinstance(step, File) and "kind: ModelServer" in step.content]
[VERSION] = yaml.safe_load((guides.PROJECT / "crds/modelservers.yaml").read_text())["spec"]["versions"]


@pytest.fixture(scope="module", autouse=True)
def one_cache(tmp_path_factory):
    """So that the hub's model is fetched once."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MODELET", str(guides.BINARY))
        yield


@pytest.mark.parametrize("page", LOCAL, ids=lambda page: page.stem)
def test_the_guide_prints_what_it_shows(page, tmp_path):
    if guides.HUB_MODEL in page.read_text():
        try:
            HfApi(token=False).model_info(guides.HUB_MODEL, timeout=60)
        except Exception as error:
            pytest.skip(f"the hub cannot be reached: {error}")
    with guides.Reader(tmp_path) as reader:
        reader.follow(guides.halves(page)[0])


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [
        ("n1 serves 0123456789 at 0.501, and more", True),
        ("n1  serves fedcba9876\nat 0.4995, and so on", True),
        ("n2 serves 0123456789 at 0.501, and more", False),
        ("n1 serves 0123456789 at 0.51, and more", False),
        ("n1 serves 0123456789 at 0.501", False),
    ],
)
def test_only_digests_spacing_and_rounding_may_differ(printed, is_same):
    assert guides.is_as_shown(printed, "n1 serves 6eca544fde at 0.5, and …") == is_same


def mistakes(value, schema: dict, path: str = "") -> list[str]:
    """What the API server would refuse in a resource, apart from its CEL rules."""
    kinds = {"object": dict, "array": list, "string": str, "integer": int, "number": int | float}
    if not isinstance(value, kinds.get(schema.get("type"), object)) or value not in schema.get(
        "enum", [value]
    ):
        return [f"{path} is {value!r}"]
    if isinstance(value, list):
        return [found for item in value for found in mistakes(item, schema["items"], f"{path}[]")]
    if not isinstance(value, dict):
        return []
    found = [f"{path}.{key} is missing" for key in schema.get("required", []) if key not in value]
    for key, item in value.items():
        known = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        found += mistakes(item, known, f"{path}.{key}") if known else [f"{path}.{key} is unknown"]
    return found


def mistakes_in(spec: dict) -> list[str]:
    return mistakes(spec, VERSION["schema"]["openAPIV3Schema"]["properties"]["spec"])


def test_every_manifest_fits_the_crd():
    assert len(MANIFESTS) >= len(guides.PAGES) > 0
    assert [mistakes_in(yaml.safe_load(file.content)["spec"]) for file in MANIFESTS] == [[]] * len(MANIFESTS)
    wrong = {"models": [{"name": "m", "task": "chat"}], "replica": 2}
    assert mistakes_in(wrong) == [
        ".models[].uri is missing",
        ".models[].task is 'chat'",
        ".replica is unknown",
    ]


def test_modelet_knows_every_flag():
    commands = [shlex.split(line)[1:] for line in LINES if line.startswith("modelet ")]
    assert commands
    # Arguments are read in order, so help is reached only past known ones.
    assert [command for command in commands if graphs.modelet(*command, "--help").returncode] == []


def test_the_chart_takes_every_value():
    settings = re.findall(r"--set (\S+)", "\n".join(LINES))
    assert settings and render(*settings)
