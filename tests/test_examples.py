"""The example programs, run briefly."""

import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

DEMO = Path(__file__).parent.parent / "examples" / "demo.py"


def demo(*arguments):
    return subprocess.run([sys.executable, DEMO, "--steps", "4", *arguments], capture_output=True, text=True)


def test_the_demo_learns_agrees_with_numpy_and_draws(tmp_path):
    done = demo("--out", tmp_path / "demo.png")
    assert done.returncode == 0, done.stderr
    first, last = map(float, re.search(r"loss (\S+) -> (\S+)", done.stdout).groups())
    assert last < first
    with Image.open(tmp_path / "demo.png") as drawn:
        assert drawn.size == (1280, 427)


def test_the_demo_takes_a_users_picture_and_explains_a_bad_one(tmp_path):
    Image.radial_gradient("L").save(tmp_path / "grey.png")
    Image.new("RGB", (10, 10)).save(tmp_path / "tiny.png")
    assert demo(tmp_path / "grey.png", "--out", tmp_path / "out.png").returncode == 0
    assert "at least" in demo(tmp_path / "tiny.png").stderr
    assert "cannot use" in demo(tmp_path / "missing.png").stderr
