"""Where the package's code and its cache lie.

A checkout keeps three subpackages beside `mixpert/`, and a wheel keeps them in it.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).parent
_IS_CHECKOUT = not (PACKAGE / "pallas_kernels" / "__init__.py").is_file()

FOLDERS = {
    name: (PACKAGE.resolve().parent if _IS_CHECKOUT else PACKAGE) / name
    for name in ("accuracy", "apps", "pallas_kernels")
}


class _Neighbours:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, folder = name.partition(".")
        if package != "mixpert" or folder not in FOLDERS:
            return None
        return PathFinder.find_spec(name, [str(FOLDERS[folder].parent)])


def join_subpackages() -> None:
    if _IS_CHECKOUT and _Neighbours not in sys.meta_path:
        sys.meta_path.insert(0, _Neighbours)  # ahead of an editable install, which may be of another checkout


def cache_folder() -> Path:
    if folder := os.environ.get("MIXPERT_CACHE_DIR"):
        return Path(folder)
    import platformdirs  # a checkout that names its folder runs without it

    return platformdirs.user_cache_path("mixpert")
