import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests import needs

EXAMPLE = Path(__file__).parents[2] / "examples" / "game_loop"


def test_the_generated_controller_plays_the_example_game(tmp_path):
    for name in ("Makefile", "game.c", "pilot.txt"):
        shutil.copy(EXAMPLE / name, tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([needs.program("make")], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert subprocess.check_output([tmp_path / "game", "3000"], text=True) == "Balanced for 3000 frames.\n"
