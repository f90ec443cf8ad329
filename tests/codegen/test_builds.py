"""Generated code under the flags, compilers and boards that firmware and games really use."""

import itertools
import platform
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import dpic
from dpic.base import floats
from dpic.base.errors import DpicError
from dpic.policy.bodies import Ensemble, Member
from dpic.policy.text.reader import read
from dpic.workflows.check import self_test
from dpic_codegen.check import toolchains
from dpic_codegen.layouts.cost import cost
from tests import needs
from tests.codegen.running import STRICT, assert_agree, disagreements, job, search_tree
from tests.strategies import KINDS, random_policy

STARTUP = """
long wrong_answers(void);
static void reset(void) {
#ifdef __ARM_FP
    *(volatile unsigned *)0xE000ED88 |= 0xFu << 20;  /* switch the floating-point unit on */
#endif
    /* Semihosting's exit: QEMU's status is 0 for the first reason and 1 for any other. */
    unsigned reason = wrong_answers() ? 0x20023 : 0x20026;
    __asm__ volatile("mov r1, %0; movs r0, #0x18; bkpt 0xAB" : : "r"(reason) : "r0", "r1");
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20004000, reset
};
"""
LINKER_SCRIPT = "SECTIONS { . = 0; .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } }"
BOARDS = {
    "mps2-an386": "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2",
    "microbit": "-mcpu=cortex-m0 -Os",
}


def run(command, folder):
    needs.program(command.split()[0])
    return subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, timeout=60)


def succeed(command, folder):
    done = run(command, folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


@cache
def jobs(group):
    """Code that compares only integers, code that compares floats, and code that computes."""
    plain = [random_policy(seed, n_splits=n_splits) for seed, n_splits in enumerate((8, 60))]
    computing = [
        random_policy(seed, kind, precision=precision, linear=True, shielded=True, typed=seed % 2)
        for seed, kind in enumerate(KINDS)
        for precision in ("float32", "float64")
    ]
    policies = {
        "integers": plain,
        "floats": [*plain, search_tree([0.671, 0.1, 0.3], "float32")],
        "sums": computing,
    }
    goals = {"integers": ["size"], "floats": ["speed"], "sums": ["speed", "size"]}
    cases = itertools.product(policies[group], goals[group])
    return [job(policy, "c", k, goal, n_random=400) for k, (policy, goal) in enumerate(cases)]


def outcome(monkeypatch, compiler, flags, group):
    monkeypatch.setenv("CC", needs.program(compiler))
    monkeypatch.setenv("CFLAGS", f"-O2 {flags}")
    try:
        return "disagrees" if disagreements("c", jobs(group)) else "agrees"
    except DpicError as error:
        assert "would change this policy's actions" in str(error) or "needs_double_constants" in str(error)
        return "refuses"


@pytest.mark.parametrize(
    ("compiler", "flags", "comparing", "computing"),
    [
        ("g++", "-std=gnu++98 -mfpmath=387", "agrees", "refuses"),
        ("gcc", "-ffast-math", "refuses", "refuses"),
        ("gcc", "-ffinite-math-only", "refuses", "refuses"),
        ("gcc", "-fassociative-math -fno-signed-zeros -fno-trapping-math", "refuses", "refuses"),
        ("gcc", "-freciprocal-math", "refuses", "refuses"),
        ("gcc", "-fsingle-precision-constant", "agrees", "refuses"),
        ("gcc", "-march=native -ffp-contract=fast -fno-signed-zeros -O3", "agrees", "agrees"),
        ("gcc", "-mfpmath=387 -std=c99", "agrees", "refuses"),
        ("clang", "-Ofast", "refuses", "refuses"),
        ("clang", "-fno-honor-nans", "refuses", "refuses"),
        ("clang", "-fno-honor-nans -freciprocal-math -O0", "agrees", "agrees"),
        ("clang++", "-fno-honor-infinities", "refuses", "refuses"),
        ("clang", "-freciprocal-math", "refuses", "refuses"),
        ("clang", "-fassociative-math -fno-signed-zeros", "refuses", "refuses"),
        ("clang", "-funsafe-math-optimizations", "refuses", "refuses"),
        ("gcc", "-flto -funsigned-char -fshort-enums -Os", "agrees", "agrees"),
        ("clang", "-march=native -ffp-contract=fast", "agrees", "agrees"),
    ],
)
def test_a_flag_gives_the_same_answers_or_an_error_that_says_why(
    monkeypatch, compiler, flags, comparing, computing
):
    assert [outcome(monkeypatch, compiler, flags, group) for group in ("floats", "sums")] == [
        comparing,
        computing,
    ]


@pytest.mark.parametrize("machine", ["aarch64-none-elf", "thumbv7em-none-eabihf"])
def test_clang_refuses_single_flags_also_where_it_ignores_the_pragma(tmp_path, machine):
    dpic.compile(search_tree([0.5]), output=tmp_path / "p.c")
    build = f"clang --target={machine} -ffreestanding -Os {STRICT} -c p.c"
    succeed(build, tmp_path)
    assert "would change this policy's actions" in run(f"{build} -fno-honor-nans", tmp_path).stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_packed_trees_are_exact_even_under_fast_math(monkeypatch, compiler):
    assert outcome(monkeypatch, compiler, "-ffast-math", "integers") == "agrees"


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_zero_is_not_below_zero_where_subnormal_numbers_are_flushed(monkeypatch, tmp_path, precision):
    if platform.machine() != "x86_64":
        pytest.skip("the flags are set as on x86")
    (tmp_path / "flush.h").write_text(
        "__attribute__((constructor)) static void flush(void) { __builtin_ia32_ldmxcsr(0x9fc0); }"
    )
    monkeypatch.setenv("CFLAGS", f"-O2 -include {tmp_path / 'flush.h'}")
    tests = "if a < 0: x\nelif b >= 0: y\nelif a - c < 0: z\nelse: x"
    linear = read(f"precision: {precision}\ninputs: a, b, c\naction: x, y, z\n{tests}", "text")
    plain = search_tree([*range(-20, 20), floats.below(0, precision)], precision)
    cases = itertools.product((linear, plain), ("speed", "size", "readable"))
    made = [job(policy, "c", k, goal) for k, (policy, goal) in enumerate(cases)]
    for one, answers in zip(made, toolchains.run("c", made), strict=True):
        wrong = np.abs([one.probes.row(row) for row in toolchains.wrong_rows(one.probes, answers)])
        assert all(((row > 0) & (row < np.finfo(precision).tiny)).any() for row in wrong)


def test_a_forest_of_pure_leaves_stores_each_row_of_scores_once():
    tree = search_tree(np.arange(100)).body
    member = Member(tree.tree, np.eye(3)[tree.action[:, 0]])
    forest = replace(search_tree([0]), body=Ensemble([member] * 4, np.zeros(3), np.full(3, 4)))
    assert cost(forest).table_bytes < 4 * (100 * 6 + 9 * 8) + 20


def test_the_probes_would_catch_a_fused_product(monkeypatch, tmp_path):
    if "__FMA__" not in succeed("gcc -march=native -dM -E -xc /dev/null", tmp_path):
        pytest.skip("this processor has no fused multiply-add")
    monkeypatch.setenv("CFLAGS", "-O2 -march=native -ffp-contract=fast")
    assert disagreements("c", [replace(j, code=j.code.replace(b"volatile", b"")) for j in jobs("sums")])


@pytest.mark.parametrize("flags", ["-O2", "-O2 -U__linux__"])
def test_batches_agree_with_and_without_vectors(monkeypatch, flags):
    monkeypatch.setenv("CFLAGS", f"{flags} {STRICT}")
    sizes = [(20, 2), (45, 8), (90, 30), (200, 5), (900, 200), (300, 40)]
    assert_agree("c", [random_policy(n, "heads", n_splits=n, n_inputs=width) for n, width in sizes])


def test_two_controllers_link_into_one_cpp_program(tmp_path):
    dpic.compile(search_tree([0.5]), output=tmp_path / "left.c", name="left")
    dpic.compile(random_policy(3, n_splits=50), output=tmp_path / "right.c", name="right")
    dpic.compile(search_tree([0.5, 1.5]), output=tmp_path / "inline.c", name="third")
    (tmp_path / "main.cpp").write_text(
        '#include <cstdio>\n#include "left.h"\n#include "right.h"\n#include "inline.h"\n#include "inline.c"\n'
        "int main() { const float obs[RIGHT_INPUTS] = {2, 0, 1};\n"
        'std::printf("%d %s %d", left_act(obs), right_labels[right_act(obs)], third_act(obs)); }'
    )
    succeed("gcc -c left.c right.c", tmp_path)
    succeed(f"g++ {STRICT} main.cpp left.o right.o -o main", tmp_path)
    expected = random_policy(3, n_splits=50).act([2, 0, 1])
    assert subprocess.check_output(tmp_path / "main", text=True) == f"1 {expected} 2"


@pytest.mark.parametrize("goal", ["speed", "size", "readable"])
def test_avr_builds_float_code_with_its_tables_in_flash(tmp_path, goal):
    dpic.compile(
        random_policy(1, "heads", n_splits=12, shielded=True), output=tmp_path / "p.c", optimize=goal
    )
    succeed("avr-gcc -mmcu=atmega328p -Os -Wall -Wextra -Werror -c p.c", tmp_path)
    assert not {".rodata", ".data"} & set(succeed("avr-objdump -t p.o", tmp_path).split(" O ")[1].split()[:1])


def test_avr_refuses_code_that_needs_doubles(tmp_path):
    dpic.compile(policy := random_policy(1, linear=True), output=tmp_path / "p.c")
    assert dpic.info(policy).needs_doubles and not dpic.info(random_policy(1)).needs_doubles
    assert "needs double to be IEEE binary64" in run("avr-gcc -mmcu=atmega328p -c p.c", tmp_path).stderr


def test_a_packed_tree_needs_no_library_and_is_as_small_as_info_says(tmp_path):
    policy = random_policy(2, "heads", n_splits=200, n_inputs=8)
    dpic.compile(policy, output=tmp_path / "p.c", optimize="size")
    succeed("arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -Os -ffreestanding -c p.c", tmp_path)
    assert succeed("arm-none-eabi-nm -u p.o", tmp_path) == ""
    sections = dict(
        line.split()[:2] for line in succeed("arm-none-eabi-size -A p.o", tmp_path).splitlines() if line
    )
    assert 0 <= int(sections[".rodata"]) - cost(policy).table_bytes < 8  # alignment
    assert cost(policy).comparisons == policy.trees[0].depth


ROOTED = """
inputs: a, b
output u: from -9 to 9
feature root: sqrt(a * a + b**2)
if root < 1: u = (root * root - a * a - b * b) * 1e16
else: u = a / b
rule limit:
    when a > 0
    keep u below root / 3
"""


def on_board(board, folder, controllers):
    """The exit status of the self-tests of (policy compiled, policy tested, goal) under QEMU."""
    parts = []
    for k, (compiled, tested, goal) in enumerate(controllers):
        parts.append(dpic.compile(compiled, output=folder / "p.c", name=f"p{k}", optimize=goal))
        parts.append(self_test(tested, folder / "p.c"))
    calls = " + ".join(f"p{k}_self_test()" for k in range(len(controllers)))
    (folder / "all.c").write_text("".join(parts) + f"long wrong_answers(void) {{ return {calls}; }}\n")
    (folder / "startup.c").write_text(STARTUP)
    (folder / "board.ld").write_text(LINKER_SCRIPT)
    link = "-nostartfiles --specs=nano.specs -T board.ld -o firmware.elf"
    succeed(f"arm-none-eabi-gcc -mthumb {BOARDS[board]} -Wall -Wextra -Werror startup.c all.c {link}", folder)
    return run(f"qemu-system-arm -M {board} -nographic -semihosting -kernel firmware.elf", folder).returncode


@pytest.mark.parametrize("board", BOARDS)
def test_self_tests_pass_on_a_cortex_m(tmp_path, board):
    policies = [
        random_policy(k, kind, n_splits=24 - 3 * k, precision=("float32", "float64")[k % 2])
        for k, kind in enumerate(KINDS)
    ]
    policies.append(random_policy(7, "continuous", linear=True, shielded=True))
    policies.append(read(ROOTED, "text"))
    assert on_board(board, tmp_path, [(p, p, goal) for p in policies for goal in ("speed", "size")]) == 0


def test_a_self_test_fails_on_a_board_when_a_threshold_is_one_step_off(tmp_path):
    assert on_board("microbit", tmp_path, [(search_tree([1, 2]), search_tree([1, 2 + 2**-22]), "size")]) == 1


def test_rust_builds_without_the_standard_library_or_a_warning(tmp_path):
    for k, kind in enumerate(KINDS):
        policy = random_policy(k, kind, linear=True, shielded=True) if k else read(ROOTED, "text")
        dpic.compile(policy, output=tmp_path / f"p{k}.rs")
    (tmp_path / "lib.rs").write_text("#![no_std]\n" + "".join(f"pub mod p{k};\n" for k in range(len(KINDS))))
    succeed("rustc --crate-type=lib --emit=metadata -Dwarnings lib.rs", tmp_path)
