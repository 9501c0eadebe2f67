"""The back end for Ampere and later that needs nothing but JAX: Pallas, through its Triton lowering."""

import dataclasses
from collections.abc import Sequence

import jax
from jax import Array

from ...pallas_kernels import pallas_route
from ...pallas_kernels.cards import Card
from ...pallas_kernels.jobs import MeasureJob, PackJob, ProductJob, RebuildJob
from ...pallas_kernels.layout import Tiled
from .kernels import KernelBackend


@dataclasses.dataclass(frozen=True)
class PallasBackend(KernelBackend):
    @staticmethod
    def obstacle(card: Card | None) -> str | None:
        if card is None or pallas_route.HAS_LOWERING:
            return None
        return f"jax {jax.__version__} has no Triton lowering for Pallas. Use 'mosaic' on Hopper, or 'triton'."

    def run_measure(self, job: MeasureJob) -> Sequence[Array]:
        return pallas_route.measure(job, interpret=self.interpret)

    def run_pack(self, job: PackJob) -> Tiled:
        return pallas_route.pack(job, self.pack_tiles, interpret=self.interpret)

    def run_product(self, job: ProductJob) -> Sequence[Array]:
        return pallas_route.multiply(job, self.fitted_tiles(job), interpret=self.interpret)

    def run_rebuild(self, job: RebuildJob) -> Array:
        return pallas_route.rebuild(job, interpret=self.interpret)
