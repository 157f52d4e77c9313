"""The manual's code and the examples run as written, the commands at small size."""

import re
import runpy
import shlex
import socket
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from zoo.cli import app
from zoo.models import registry

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "docs/models.md", "docs/training.md", "docs/prediction.md", "docs/links.md", "docs/explaining.md"]
SMALL = {"train": "--epochs 3", "sweep": "--epochs 2 --seeds 0 --train-fractions 0.1 --test-fractions 0.1,1"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run_example(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    runpy.run_path(str(ROOT / script), run_name="__main__")


def run_line(line, monkeypatch):
    program, *arguments = shlex.split(line, comments=True)
    if program == "cd":
        monkeypatch.chdir(arguments[0])
    elif program == "python":
        run_example(monkeypatch, *arguments, "--quick")
    elif program == "make":  # CI itself runs `make test`
        recipe = re.search(
            rf"^{arguments[0]}:.*\n\t.*?\$\(BIN\)/(.*)", (ROOT / "Makefile").read_text().replace("\\\n", ""), re.M
        )
        if recipe[1].startswith("dgl-gt"):
            run_line(recipe[1], monkeypatch)
    else:
        assert program == "dgl-gt"
        result = CliRunner().invoke(app, arguments + SMALL.get(arguments[0], "").split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks(page, monkeypatch):
    assert blocks(page, "python") or blocks(page, "sh")
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), {"__name__": "__main__"})
    if page == "README.md":
        run_example(monkeypatch, "examples/tables.py", "--quick", "--out", ".")  # the files that its commands name
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", "").splitlines():
            run_line(line, monkeypatch)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_bitcoin_example(monkeypatch, capsys, real_root):
    ratings = real_root / "tables" / "bitcoin-otc" / "soc-sign-bitcoinotc.csv.gz"
    run_example(monkeypatch, "examples/bitcoin_otc.py", str(ratings), "--quick", "--seeds", "0")
    assert min(map(float, re.findall(r"ROC-AUC ([\d.]+)", capsys.readouterr().out))) > 0.8


def test_reddit_example_on_generated_threads(monkeypatch, capsys, tmp_path):
    run_example(monkeypatch, "examples/reddit_binary.py", "--synthetic", "--seeds", "0", "--epochs", "3")
    printed = capsys.readouterr().out
    assert "generated, not REDDIT-BINARY" in printed
    assert float(re.search(r"fraction 1: test accuracy ([\d.]+)%", printed)[1]) > 70
    assert (tmp_path / "runs/reddit-binary/accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_reddit_example_without_data_says_what_to_put_where(monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("DGL_GT_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("DGL_GT_DATA", str(tmp_path))
        with pytest.raises(SystemExit, match=r"(?s)save it as .*REDDIT-BINARY\.zip.*--synthetic"):
            run_example(monkeypatch, "examples/reddit_binary.py")
