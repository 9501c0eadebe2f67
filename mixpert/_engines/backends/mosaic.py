"""The back end for Hopper: Pallas Mosaic GPU."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import jax
from jax import Array

from ...pallas_kernels import mosaic_passes, mosaic_product
from ...pallas_kernels.cards import Card
from ...pallas_kernels.jobs import MeasureJob, PackJob, ProductJob, RebuildJob
from ...pallas_kernels.layout import Tiled
from ...pallas_kernels.tiles import Tiles
from .kernels import KernelBackend


@dataclasses.dataclass(frozen=True)
class MosaicBackend(KernelBackend):
    min_lines: ClassVar[int] = mosaic_product.WGMMA_ROWS
    largest_cluster: ClassVar[int] = 2  # larger ones leave multiprocessors idle
    has_cache_policy: ClassVar[bool] = False

    @staticmethod
    def obstacle(card: Card | None) -> str | None:
        if jax.__version_info__ < (0, 11, 2):
            return f"it needs jax 0.11.2 or later, not {jax.__version__}. Upgrade jax, or use backend='pallas'."
        # Compiling a wgmma for another architecture aborts the process.
        if card is not None and not card.is_hopper:
            return f"it needs a Hopper GPU such as an H100, not {card.kind}. Use backend='pallas' or 'triton'."
        return None

    def default_tiles(self, sums: int) -> Tiles:
        return mosaic_product.default_tiles(sums)

    def allows(self, tiles: Tiles, sums: int) -> bool:
        return super().allows(tiles, sums) and tiles.rows >= mosaic_product.WGMMA_ROWS * tiles.warps // 4

    def can_measure(self, values: Array) -> bool:
        return super().can_measure(values) and mosaic_passes.can_measure(values)

    def run_measure(self, job: MeasureJob) -> Sequence[Array]:
        return mosaic_passes.measure(job, interpret=self.interpret)

    def run_pack(self, job: PackJob) -> Tiled:
        return mosaic_passes.pack(job, self.pack_tiles, interpret=self.interpret)

    def run_product(self, job: ProductJob) -> Sequence[Array]:
        tiles = mosaic_product.fitted(job, self.fitted_tiles(job), self.card.shared_bytes)
        if self.interpret:
            return mosaic_product.interpret(job, tiles)
        return mosaic_product.multiply(job, tiles, self.card.multiprocessors)

    def run_rebuild(self, job: RebuildJob) -> Array:
        return mosaic_passes.rebuild(job, interpret=self.interpret)
