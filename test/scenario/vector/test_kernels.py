"""test/unit/vector_math.c, under the sanitizers and on an emulated Arm processor."""

import shutil
import subprocess

import pytest

from staging import SOURCE

SOURCES = [SOURCE / "test/unit/vector_math.c",
           *sorted((SOURCE / "src/vector/math").glob("*.c"))]


def digests(folder, compiler, *flags, emulator=()):
    """Build and run the unit tests; return what each kernel made of the same vectors."""
    program = folder / compiler
    subprocess.run([compiler, "-Wall", "-Werror", "-ffp-contract=off", *flags, f"-I{SOURCE}/src",
                    *SOURCES, "-lm", "-o", program], check=True)
    run = subprocess.run([*emulator, program], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return dict(line.split() for line in run.stdout.splitlines())


def test_all_kernels_agree_under_the_sanitizers(tmp_path):
    found = digests(tmp_path, "gcc", "-O1", "-fsanitize=address,undefined",
                    "-fno-sanitize-recover=all")
    assert "portable" in found and len(set(found.values())) == 1


@pytest.mark.slow
def test_neon_agrees_with_this_machine(tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs gcc-aarch64-linux-gnu and qemu-user")
    arm = digests(tmp_path, "aarch64-linux-gnu-gcc", "-O3", "-static", emulator=["qemu-aarch64"])
    assert arm["neon"] == arm["portable"] == digests(tmp_path, "gcc", "-O3")["portable"]
