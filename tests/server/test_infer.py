"""`modelet infer`"""

import json
import os

import numpy as np
import pytest
from toys import request, scaler

from support.graphs import modelet


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.array([[1.0, 2, 3]])
    np.save("rows.npy", rows)
    np.save("fortran.npy", np.asfortranarray([[3, 4], [5, 6]]))
    np.save("long.npy", np.arange(100.0) % 60)
    np.savez("check.npz", **{"in/x": rows, "out/y": rows})
    np.savez("unnamed.npz", rows)
    for name, content in {
        "array": [[1, 2, 3]],
        "named": {"x": [[1, 2, 3]]},
        "whole": request(),
        "ones": [[1, 1]] * 2,
    }.items():
        (tmp_path / f"{name}.json").write_text("\ufeff" + json.dumps(content))


@pytest.mark.parametrize(
    "given", ["rows.npy", "x=rows.npy", "check.npz", "unnamed.npz", "array.json", "named.json", "whole.json"]
)
def test_each_form_of_input(zoo, files, given):
    done = modelet("infer", f"http://{zoo.address}/v2/models/double/infer", given)
    assert done.stdout == "y  FP32 [1, 3]\n  2.0 4.0 6.0\n", done.stderr


def test_several_inputs_and_a_chosen_output(zoo, files):
    done = modelet(
        "infer", zoo.address, "--model=pair", "a=fortran.npy", "b=ones.json", "--output=sum", "--json"
    )
    assert done.returncode == 0, done.stderr
    assert [output["data"] for output in json.loads(done.stdout)["outputs"]] == [[4, 5, 6, 7]]


def test_a_long_row_is_cut_and_shows_its_largest_value(zoo, files):
    assert (
        "9.0 ...  largest 59.0 at 59\n--json"
        in modelet("infer", zoo.address, "--model=vector", "long.npy").stdout
    )


@pytest.mark.parametrize(
    "arguments, clue",
    [
        (["rows.npy"], "with --model: double, echo"),
        (["--model=pair", "rows.npy"], "inputs are 'a', 'b'; give each as NAME=FILE"),
        (["--model=double", "ones.json"], "400 Bad Request: input 'x' must have shape [-1, 3]"),
        (["--model=double", "absent.npy"], "cannot read absent.npy"),
    ],
)
def test_mistakes(zoo, files, arguments, clue):
    done = modelet("infer", zoo.address, *arguments)
    assert done.returncode == 1 and clue in done.stderr


def test_a_lone_model_behind_a_token(site, files):
    (site.folder / "token").write_text("secret\n")
    site.want("r1", scaler(2))
    command = ["infer", site.serve("--token-file=token").serving("r1").address, "rows.npy"]
    assert "give --token-file" in modelet(*command).stderr
    assert "2.0 4.0 6.0" in modelet(*command, "--token-file=token").stdout
    assert "2.0 4.0 6.0" in modelet(*command, env=os.environ | {"MODELET_TOKEN": "secret"}).stdout
