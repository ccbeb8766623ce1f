import pytest

from support import pictures

AS_THEY_ARE = ["--mean=0", "--std=1", "--max-value=255"]


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """A server that answers with the pixels of any picture of 21 x 18, either way up."""
    model = pictures.write(tmp_path_factory.mktemp("probe"), pictures.probe(None, None, None, 3))
    with pictures.served(model, "image", "--resize=fit", "--width=21", "--height=18", *AS_THEY_ARE) as ask:
        yield ask
