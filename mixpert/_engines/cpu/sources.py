"""How the engine's C++ is compiled. `setup.py` runs this file on its own, so it imports no package."""

import hashlib
import importlib.metadata
from pathlib import Path

FOLDER = Path(__file__).parent / "src"

# Each kernel's file names its own instructions, so one build runs on any processor of its architecture.
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=fast", "-fno-fast-math", "-fno-math-errno"]


def digest() -> str:
    """A hash of the sources, by which a library that was built from others is known."""
    files = (path for pattern in ("*.cc", "*.h", "*.inc") for path in sorted(FOLDER.glob(pattern)))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def compiler_flags() -> list[str]:
    """The flags name the installed jaxlib's headers, so the library runs on that version and on later ones."""
    jaxlib = importlib.metadata.distribution("jaxlib")
    return [
        *FLAGS,
        "-isystem",
        str(jaxlib.locate_file("jaxlib/include")),
        f'-DMIXPERT_BUILD="{digest()} {jaxlib.version}"',
    ]


if __name__ == "__main__":
    print(*compiler_flags(), sep="\n")
