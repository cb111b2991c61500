"""Finding and running a C compiler."""

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")

# Never -ffast-math: a NaN must survive, to be reported as a failure.
# GCC's -O2 takes 40% longer to compile than these, for a kernel that is under 10% faster.
FLAGS = (
    "-O1",
    "-fexpensive-optimizations",
    "-fstrict-aliasing",
    "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native",
    "-fno-math-errno",
    "-ffp-contract=fast",
    "-shared",
    "-fPIC",
    "-pipe",
)


def find_compiler() -> list[str]:
    """The command that compiles C: ``CC``, else the system's compiler, else ziglang's."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in ([chosen] if chosen else []) + [["cc"], ["gcc"], ["clang"]]:
        if program := shutil.which(command[0]):
            return [program, *command[1:]]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc"]
    raise RuntimeError(
        "chi_pk compiles each model, and found no C compiler. Install one with\n\n"
        f"    {shlex.quote(sys.executable)} -m pip install ziglang"
    )


def compile_library(compiler: list[str], source: str, folder: Path) -> Path:
    """Compile the source into a shared library in the folder."""
    code, library = folder / "kernel.c", folder / "kernel.so"
    code.write_text(source, encoding="ascii")
    command = [*compiler, *FLAGS, f"-I{TEMPLATES}", str(code), "-o", str(library), "-lm"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        try:
            printed = process.communicate(timeout=4)[0]
        except subprocess.TimeoutExpired:
            # A large model takes a while, and ziglang builds its own runtime on first use.
            print("chi_pk is compiling the model. The result is kept.", file=sys.stderr)
            printed = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(
            f"{compiler[0]} could not compile the model. Set CC to GCC or Clang, or run "
            f"`pip install ziglang` and set CC to `python -m ziglang cc`.\n{printed[-2000:]}"
        )
    return library
