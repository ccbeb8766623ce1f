"""The part of each guide that needs a cluster. tests/test_guides.py follows the rest."""

import re

import pytest

from lab import Store
from lab.cluster import LABCLUSTER
from lab.installation import IMAGE_ARCHIVE
from support import guides

# The first one installs modelet, and the last one cuts the power.
INSTALLS, CUTS_POWER = "first-answer", "no-control-plane"
PAGES = sorted(
    (page for page in guides.PAGES if guides.halves(page)[1]),
    key=lambda page: (page.stem != INSTALLS, page.stem == CUTS_POWER),
)


@pytest.fixture(scope="module")
def store(cluster):
    store = Store()
    yield store
    store.off()


@pytest.fixture(scope="module")
def stand_ins(cluster, store):
    """This cluster reaches no registry and no hub, and its nodes have no names in DNS."""
    return {
        r"^skopeo copy .*": f"{LABCLUSTER} load {IMAGE_ARCHIVE}",
        r"registry\.example\.com/modelet": "localhost/modelet",
        r"image\.tag=\S+": "image.tag=dev",
        re.escape(f"hf://{guides.HUB_MODEL}"): store.put_folder(guides.hub_model(True), "model.safetensors"),
        r"https://models\.example\.com/": store.url("files/"),
        r"n1\.example\.com": cluster.address("n1"),
    }


@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_guide_prints_what_it_shows(page, store, stand_ins, tmp_path):
    with guides.Reader(tmp_path, stand_ins, patience=180) as reader:
        for step in guides.halves(page)[1]:
            # The reader publishes this folder, and a step may add a file to it.
            store.put_folder(tmp_path / "docs/guides/files", "")
            reader.follow([step])
