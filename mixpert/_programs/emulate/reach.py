"""What `emulate` says of the products that it leaves native."""

from collections.abc import Sequence

from ..._errors import UnreachedError
from ..._ways.explanation import percentage
from .sites import Site, Sites, located

_MOST_NAMED = 5


def check_reached(sites: Sites) -> None:
    if unreached := [site for site in sites if site.is_unreached]:
        raise UnreachedError(
            f"emulate cannot reach these products:{_lines(unreached)}\n"
            "Write them with matrix products, or leave strict=True out."
        )


def shortfall(sites: Sites) -> str | None:
    """A message if no product can move, or most of the known work cannot. The caller's own choices do not count."""
    left = sorted((site for site in sites if site.is_out_of_reach), key=lambda site: -site.work)
    share = sum(site.work_share for site in left)
    if not sites:
        return "emulate moved no product, since the function has none. Callbacks and foreign calls are not inspected."
    if len(left) < len(sites) and share <= 0.5:
        return None
    opening = "moved no product" if len(left) == len(sites) else f"left {percentage(share)} of the known work native"
    more = f"\n  and {len(left) - _MOST_NAMED} more" * (len(left) > _MOST_NAMED)
    return f"emulate {opening}:{_lines(left[:_MOST_NAMED])}{more}\nmixpert.sites(fn, *args) lists every product."


def _lines(sites: Sequence[Site]) -> str:
    return "".join(f"\n  {located(site.name, site.source)}: {site.native_because}" for site in sites)
