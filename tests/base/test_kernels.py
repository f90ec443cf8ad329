import subprocess
import sys

HEAD = "from dpic.base.kernels import inner, kernel\n"


def test_a_cached_kernel_follows_a_change_to_what_it_calls(tmp_path):
    (tmp_path / "dpic_outer.py").write_text(
        f"{HEAD}from dpic_middle import middle\n@kernel\ndef outer(): return middle()"
    )
    (tmp_path / "dpic_middle.py").write_text(
        f"{HEAD}from dpic_last import last\n@inner\ndef middle(): return last()"
    )
    for answer in (1, 22):
        (tmp_path / "dpic_last.py").write_text(f"{HEAD}@inner\ndef last(): return {answer}")
        command = [sys.executable, "-c", "import dpic_outer; print(dpic_outer.outer())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == answer
    assert len(list(tmp_path.glob("__pycache__/*.nbi"))) == 2
