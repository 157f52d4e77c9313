import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import zoo
from zoo.models import registry, upgrade_config


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sgt-pearl", {}, "Did you mean 'sgt-rpearl'.*mlp, gcn"),
        ("gcn", {"num_heads": 2}, "unknown gcn option 'num_heads'.*hidden, num_layers"),
        ("gcn", {"direction": "up"}, "undirected, forward, reverse, both"),
        ("gt", {"direction": "up"}, "undirected, forward, reverse, both"),
        ("gt", {"hidden": 10, "num_heads": 4}, "multiple of num_heads"),
        ("sgt", {"hops": 0}, "hops must be a whole number"),
        ("mlp", {"dropout": "high"}, "dropout must be a number"),
        ("mlp", {"dropout": 1}, r"dropout must be in \[0, 1\)"),
        ("mlp", {"readout": "min"}, "sum, mean, max"),
    ],
)
def test_mistakes_name_the_choices(name, options, message):
    with pytest.raises(ValueError, match=message):
        zoo.build(name, in_feats=3, out_feats=2, **options)


def test_a_users_model_round_trips_and_cannot_take_a_used_name(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))

    @zoo.register("mine")
    def mine(in_feats, out_feats, bias=False):
        return torch.nn.Linear(in_feats, out_feats, bias)

    model = zoo.build("mine", in_feats=3, out_feats=2)
    assert zoo.config(model) == {"name": "mine", "in_feats": 3, "out_feats": 2, "bias": False}
    zoo.save(model, tmp_path / "m.safetensors")
    assert torch.equal(zoo.load(tmp_path / "m.safetensors").weight, model.weight)
    with pytest.raises(ValueError, match="already registered"):
        zoo.register("gcn")(mine)
    del registry._BUILDERS["mine"]
    with pytest.raises(ValueError, match="'mine', which is not registered"):
        zoo.load(tmp_path / "m.safetensors")


def test_damaged_foreign_and_newer_checkpoints(tmp_path):
    path = tmp_path / "m.safetensors"
    zoo.save(zoo.build("mlp", in_feats=3, out_feats=2), path)
    whole, weights = path.read_bytes(), {name: x.clone() for name, x in load_file(path).items()}
    with safe_open(path, "pt") as opened:
        metadata = opened.metadata()
    assert metadata["format_version"] == "2"
    for tensors, meta, message in [
        (weights, None, "did not write it"),
        (weights, {**metadata, "format_version": "3"}, "format version 3"),
        (dict(list(weights.items())[1:]), metadata, "damaged"),
    ]:
        save_file(tensors, path, meta)
        with pytest.raises(ValueError, match=message):
            zoo.load(path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match="damaged"):
        zoo.load(path)


def test_options_are_checked_when_annotations_are_text(monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))

    @zoo.register("mine")
    class Mine(torch.nn.Module):
        def __init__(self, in_feats: "int", out_feats: "int", sizes: "tuple[int, ...]" = (), tag: "Absent" = 1):  # noqa: F821
            super().__init__()

    assert zoo.config(zoo.build("mine", in_feats=1, out_feats=1, sizes=[2], tag="any"))["sizes"] == [2]
    with pytest.raises(ValueError, match="sizes must be a whole number"):
        zoo.build("mine", in_feats=1, out_feats=1, sizes=["wide"])


def test_a_cell_that_is_run_again_replaces_its_model(monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))
    for default in (1, 2):

        @zoo.register("mine")
        def mine(in_feats, out_feats, depth=default):
            return torch.nn.Identity()

    assert zoo.options("mine") == {"depth": 2}
    with pytest.raises(ValueError, match="already registered"):
        zoo.register("mine")(lambda in_feats, out_feats: None)


def test_a_config_of_the_first_release_keeps_its_behaviour():
    upgraded = upgrade_config({"name": "sgt-rpearl", "in_feats": 3, "out_feats": 2})
    assert zoo.build(**upgraded).encoding.normalize.norm.weight.unique().tolist() == [1]
    for config in (zoo.config(zoo.build("sgt-rpearl", in_feats=3, out_feats=2)), {"name": "mine"}):
        assert upgrade_config(config) == config
