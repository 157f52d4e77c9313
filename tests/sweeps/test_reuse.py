"""A stored run is used again exactly if today's code would give the same."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import zoo
from zoo.sweeps.plan import rehearsal
from zoo.sweeps.store.reuse import agree, inherit

GRID = {"train_fractions": [1], "test_fractions": [1], "seeds": [0, 1], "epochs": 2, "hidden": 8}
SCRIPT = f"""
import json, sys, dgl_gt_datasets, zoo
data = dgl_gt_datasets.load("sphere", num_nodes=400)
print(json.dumps(zoo.sweep(data, ["gcn"], out=sys.argv[1], **{GRID}).rows))
"""


def test_an_edit_of_the_library_retrains_only_the_model_that_it_changes(sphere, tmp_path):
    before = zoo.sweep(sphere, ["gcn"], out=tmp_path / "out", **GRID).rows
    library = Path(shutil.copytree(zoo.__path__[0], tmp_path / "zoo"))
    settings = library / "runs" / "settings.py"
    edited, added = re.subn(r"\n    device: str = .*\n", r"\g<0>    new_setting: bool = False\n", settings.read_text())
    settings.write_text(edited)
    with (library / "models" / "builders.py").open("a") as builders:
        builders.write(
            "\n_forward = BUILT_IN['gcn']\n"
            "@__import__('functools').wraps(_forward)\n"
            "def _changed(**options):\n"
            "    model = _forward(**options)\n"
            "    model.register_forward_hook(lambda module, inputs, output: 1.01 * output)\n"
            "    return model\n"
            "BUILT_IN['gcn'] = _changed\n"
        )
    ended = subprocess.run([sys.executable, "-c", SCRIPT, "out"], cwd=tmp_path, check=True, stdout=subprocess.PIPE)
    after = json.loads(ended.stdout)
    assert added == 1 and {row["status"] for row in after} == {"done"}
    assert [(new["model"], new == old) for old, new in zip(before, after, strict=True)] == [
        *[("gcn", False)] * 2,
        *[("mlp", True)] * 2,
    ]
    assert zoo.sweep(sphere, ["gcn"], out=tmp_path / "out", **GRID).rows == before  # with the edit undone


@pytest.mark.parametrize(
    ("added", "then", "now", "reused"),
    [
        ("weight_decay", {}, {}, True),
        ("weight_decay", {"weight_decay": 2.0}, {}, False),  # the default does something new
        ("weight_decay", {"weight_decay": 2.0}, {"weight_decay": 2.0}, True),  # and is set to the old behaviour
        ("weight_decay", {}, {"weight_decay": 2.0}, False),
        ("patience", {}, {"patience": 50}, False),  # no rehearsal is long enough to tell
        (None, {"epochs": 7}, {"epochs": 8}, False),
    ],
)
def test_a_setting_that_the_stored_run_lacks(sphere, plan, added, then, now, reused):
    old = plan(sphere, ["gcn"], **then).runs[0].identity
    training = rehearsal.rehearse("gcn", rehearsal.flat_options(old), False, sphere)
    old["settings"].pop(added, None)
    stored = {"old": {"identity": old, "training": training}}
    assert (inherit(plan(sphere, ["gcn"], **now), stored, lambda job: job(sphere))[0].key == "old") == reused


def test_rounding_errors_do_not_change_the_rehearsal_of_wide_features(sphere, plan):
    wide = torch.randn(400, 300)
    first, second = (dataclasses.replace(sphere, features=x) for x in (wide, wide + 1e-7 * torch.randn_like(wide)))
    options = rehearsal.flat_options(plan(first, ["gcn"], protocol="full").runs[0].identity)
    assert agree(*(rehearsal.rehearse("gcn", options, False, data)["rehearsal"] for data in (first, second)))


def test_a_version_1_run_is_trained_again_once_the_trainer_differs(sphere, plan, monkeypatch):
    def call(job):
        rehearsal._numbers.cache_clear()
        return job(sphere)

    grid = plan(sphere, ["gcn"])
    stored = {"old": {"identity": grid.runs[0].identity, "training": {}}}
    assert inherit(grid, stored, call)[0].key == "old"
    monkeypatch.setattr("torch.nn.utils.clip_grad_norm_", lambda parameters, *_, **__: parameters[0].grad.norm())
    assert inherit(grid, stored, call)[0].key == grid.runs[0].key
    rehearsal._numbers.cache_clear()
