"""The back end for Ampere and later that outlives Pallas's Triton lowering: Triton itself, through jax-triton."""

import dataclasses
import importlib
from collections.abc import Sequence

from jax import Array

from ...pallas_kernels.cards import Card
from ...pallas_kernels.jobs import MeasureJob, PackJob, ProductJob, RebuildJob
from ...pallas_kernels.layout import Tiled
from .kernels import KernelBackend


@dataclasses.dataclass(frozen=True)
class TritonBackend(KernelBackend):
    """Triton is an extra, so its route is imported only when it runs."""

    @staticmethod
    def obstacle(card: Card | None) -> str | None:
        try:
            importlib.import_module("triton" if card is None else "jax_triton")
        except ImportError as error:
            return f"{error}. In mixpert's checkout, run pip install '.[triton]', beside a JAX that has CUDA."
        return None

    def run_measure(self, job: MeasureJob) -> Sequence[Array]:
        from ...pallas_kernels import triton_route

        return triton_route.measure(job, self._capability)

    def run_pack(self, job: PackJob) -> Tiled:
        from ...pallas_kernels import triton_route

        return triton_route.pack(job, self.pack_tiles, self._capability)

    def run_product(self, job: ProductJob) -> Sequence[Array]:
        from ...pallas_kernels import triton_route

        return triton_route.multiply(job, self.fitted_tiles(job), self._capability)

    def run_rebuild(self, job: RebuildJob) -> Array:
        from ...pallas_kernels import triton_route

        return triton_route.rebuild(job, self._capability)

    @property
    def _capability(self) -> tuple[int, int] | None:
        return None if self.interpret else self.card.capability
