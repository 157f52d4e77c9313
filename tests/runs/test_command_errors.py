import os
import re
import subprocess
import sys

import numpy as np
import pytest

import zoo
from dgl_gt.data.strata import generator
from zoo.cli.mistakes import message_for_user


def run(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "zoo", *arguments], capture_output=True, text=True, **options)


def test_help_imports_no_torch_and_a_mistake_is_one_line(tmp_path):
    check = "import sys, zoo.cli; assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
    result = run("train", "--dataset", "digits", "--model", "gnc", "--out", tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(r"Error: unknown model 'gnc'\..*\n", result.stderr)


def users_model():
    raise ValueError("a bug in the user's model")


@pytest.mark.parametrize(
    ("call", "is_mistake"),
    [
        (lambda: zoo.build("gnc"), True),
        (lambda: generator(-1, "split"), True),
        (lambda: zoo.load("nothing-here"), True),
        (users_model, False),
        (lambda: np.linalg.norm([1.0], "no such norm"), False),
        (lambda: generator(np.array([1, 2]), "split"), False),  # NumPy's ValueError, in a frame of ours
    ],
)
def test_only_a_mistake_loses_its_traceback(call, is_mistake):
    with pytest.raises((ValueError, OSError)) as caught:
        call()
    assert message_for_user(caught.value) == (str(caught.value) if is_mistake else None)


@pytest.mark.parametrize("command", ["list", "doctor"])
def test_a_broken_dgl_is_a_message(command, tmp_path):
    (tmp_path / "dgl.py").write_text("raise RuntimeError('libdgl is damaged')")
    result = run(command, env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])})
    assert re.fullmatch(r"Error: DGL cannot be imported .*libdgl is damaged.*\n", result.stderr)
    assert ("torch" in result.stdout) == (command == "doctor")


def test_a_default_run_imports_neither_torchs_compiler_nor_scikit_learn():
    code = """import sys, zoo, dgl_gt_datasets
zoo.train(dgl_gt_datasets.load("sphere"), epochs=1, members=1)
assert not {"torch._dynamo", "sklearn"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
