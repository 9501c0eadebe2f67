"""What `mixpert autotune` found on a device, and the file that keeps it."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import math
from pathlib import Path
from typing import Any, NamedTuple, Self

from ..._errors import warn_caller
from ..._folders import FOLDERS, PACKAGE, cache_folder
from ..._support.atomic import replacing
from ...pallas_kernels.tiles import PackTiles, Tiles
from .catalog import KERNEL_NAMES

FORMAT = 1
"""Part of the file's name and of its contents. Raise it when a field changes its meaning."""

_LARGEST_FILE = 1 << 20
_PACKAGES = ("jax", "jaxlib", "jax-triton", "triton")


class Rates(NamedTuple):
    """Seconds per multiply-add in each type, per byte that an elementwise pass moves, and per launch."""

    int8: float
    float32: float
    float64: float
    byte: float
    launch: float


@dataclasses.dataclass(frozen=True)
class Settings:
    """The tiles of one kernel back end."""

    pack_tiles: PackTiles = dataclasses.field(default_factory=PackTiles)
    tuned_tiles: tuple[tuple[int, Tiles], ...] = ()

    def to_json(self) -> dict[str, Any]:
        tiles = {str(sums): dataclasses.asdict(tiles) for sums, tiles in self.tuned_tiles}
        return {"pack": dataclasses.asdict(self.pack_tiles), "tiles": tiles}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        tiles = tuple((int(sums), Tiles(**tiles)) for sums, tiles in stored["tiles"].items())
        return cls(PackTiles(**stored["pack"]), tiles)


@dataclasses.dataclass(frozen=True)
class Tuning:
    default: str  # "xla", or a kernel back end that matched it bit for bit on this device and beat it
    kernels: dict[str, Settings]  # only those that matched
    rates: Rates

    def __post_init__(self) -> None:
        if not set(self.kernels) <= set(KERNEL_NAMES) or self.default not in ("xla", *self.kernels):
            raise ValueError(f"the default {self.default!r} or the kernels {list(self.kernels)} are not known")
        if not all(isinstance(rate, float) and 0 < rate < math.inf for rate in self.rates):
            raise ValueError(f"{self.rates} are not all positive times")

    def to_json(self) -> dict[str, Any]:
        kernels = {name: settings.to_json() for name, settings in self.kernels.items()}
        return {"default": self.default, "kernels": kernels, "rates": self.rates._asdict()}

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        kernels = {name: Settings.from_json(settings) for name, settings in stored["kernels"].items()}
        return cls(stored["default"], kernels, Rates(**stored["rates"]))


def cache_path(device_kind: str) -> Path:
    digest = hashlib.sha256(json.dumps(_key(device_kind)).encode()).hexdigest()
    return cache_folder() / f"autotune-{digest[:16]}.json"


@functools.cache
def load(device_kind: str) -> Tuning | None:
    """Read once per process, so that a program and its prepared operands agree."""
    path = cache_path(device_kind)
    try:
        with path.open("rb") as file:
            stored = json.loads(file.read(_LARGEST_FILE))
        if stored["key"] != _key(device_kind):
            raise ValueError("it is for another device, version or format")
        return Tuning.from_json(stored)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        warn_caller(f"Ignoring {path} ({error!r}). Run `mixpert autotune` to write it again.", UserWarning)
        return None


def save(device_kind: str, tuning: Tuning) -> Path | None:
    """Returns None, with a warning, if the file cannot be written."""
    path = cache_path(device_kind)
    text = json.dumps({"key": _key(device_kind), **tuning.to_json()}, indent=2) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        warn_caller(f"Cannot write {path}: {error.strerror}. Set MIXPERT_CACHE_DIR to another folder.", UserWarning)
        return None
    load.cache_clear()
    return path


def _key(device_kind: str) -> dict[str, object]:
    return {"format": FORMAT, "device": device_kind, **_versions()}


@functools.cache
def _versions() -> dict[str, str | None]:
    """The kernels count by their source and their formulas', since a match with `xla` says nothing of other code."""

    def version(package: str) -> str | None:
        return next((found.version for found in importlib.metadata.distributions(name=package)), None)

    folders = FOLDERS["pallas_kernels"], *(PACKAGE / name for name in ("_arithmetic", "_engines", "_proof"))
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    kernels = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    return {"kernels": kernels, **{package: version(package) for package in _PACKAGES}}
