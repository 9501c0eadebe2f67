"""`audit`, and the `Audit` that it returns."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax

from ..._arithmetic.floats import unit_roundoff
from ..._support.progress import Progress, shown_if_long, silent
from ..._widen.interpreter import is_floating
from . import report
from .blame import Blame
from .conditioning import inherent_error
from .events import first_events
from .findings import Cancellation, Event, Line, Output, Remedy, digits_of
from .lines import SourceLine
from .reference import find_reference
from .remedies import tried_remedies
from .subject import Audited

_AMPLIFIED = 8  # an error of over this many of the output's roundoffs counts as amplified
_NOTABLE = 1 / 100  # a cancellation is listed if it causes at least this share of the native error


def audit(f: Callable[..., Any], /, *args: Any, progress: bool = True, **kwargs: Any) -> "Audit":
    """How many digits of `f(*args, **kwargs)` are right, and which line loses the rest.

    It runs `f` under `jit`, and again widened, with its constants as the floats that they are. It takes more words
    until two such references agree. That is a measurement on this input and this device, and no proof.

    Args:
        f: Any function that `widen` can run, or a model. Updates to a Flax NNX model are dropped.
        progress: Whether work that takes more than a few seconds shows its progress on standard error.
    """
    caller = sys._getframe(1)
    return Audit(
        functools.partial(Audited, f, args, kwargs, SourceLine(caller.f_code.co_filename, caller.f_lineno)), progress
    )


class Audit:
    """What `audit` found. Print it for a report.

    `error`, `digits` and `outputs` are known at once, and the other fields are worked out when first read.

    Attributes:
        error: The worst output's largest error, over its largest right value. It is NaN if there is no reference.
        digits: The count of right digits, `-log10(error)`.
        outputs: Each floating output by its path, such as "['loss']". The path of a lone array is "".
    """

    def __init__(self, make_subject: Callable[[], Audited], shows_progress: bool) -> None:
        self._shows_progress = shows_progress
        self._show: Progress | None = None
        with self._working():
            self._progress("Running the function", 0)
            self._subject = subject = make_subject()
            self._reference = find_reference(subject, self._progress)
        paths = (subject.paths[index] for index in subject.floating)
        self.outputs: dict[str, Output] = dict(zip(paths, self._reference.outputs, strict=True))
        self.error: float = math.nan if self._reference.doubt else max(x.error for x in self.outputs.values())
        self.digits: float = digits_of(self.error)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        if self._show or not self._shows_progress:
            yield
            return
        with shown_if_long() as self._show:
            try:
                yield
            finally:
                self._show = None

    def _progress(self, activity: str, fraction: float) -> None:
        (self._show or silent)(activity, fraction)

    @functools.cached_property
    def _blame(self) -> Blame:
        return Blame(self._subject, self._reference, self._progress)

    @functools.cached_property
    def attainable(self) -> float:
        """The digits that an exact `f` would have right, once each argument is perturbed by a rounding error."""
        if self._reference.doubt:
            return math.nan
        with self._working():
            return digits_of(inherent_error(self._subject, self._reference, self._progress))

    @functools.cached_property
    def lines(self) -> list[Line]:
        """Each source line that rounds, the worst first, with the error when only it does."""
        with self._working():
            return [] if self._reference.doubt else self._blame.lines()

    @functools.cached_property
    def cancellations(self) -> list[Cancellation]:
        """The lines whose sums amplify rounding errors, the worst first, with the bits that they lose."""
        if self._reference.doubt:
            return []
        error, least = self._reference.weakest.error, _AMPLIFIED * unit_roundoff(self._reference.weakest.dtype)
        with self._working():
            return self._blame.cancellations(max(least, _NOTABLE * min(error, 1))) if error > least else []

    @functools.cached_property
    def events(self) -> list[Event]:
        """The first overflow, underflow to zero, NaN and branch that the native run has and the reference has not."""
        with self._working():
            self._progress("Looking for overflow, underflow, NaN and other branches", 0)
            is_out_of_range = self._reference.doubt in ("not finite", "out of range")
            count = self._reference.most if self._reference.doubt else self._reference.count
            return first_events(self._subject, count, includes_shared=is_out_of_range)

    @functools.cached_property
    def _remedies(self) -> list[Remedy]:
        if self._reference.doubt:
            return []
        with self._working():
            tried = tried_remedies(self._subject, self._reference, self.attainable, lambda: self._blame, self._progress)
            return list(tried)

    @property
    def remedy(self) -> Remedy | None:
        """The cheapest call that restores the digits, or else the last that was tried."""
        return self._remedies[-1] if self._remedies else None

    def _contents(self, *, is_whole: bool) -> report.Contents:
        """All that a report shows. Unless `is_whole`, an accurate result skips the slow search for lines to blame."""
        blames = is_whole or not (self._reference.doubt or self._reference.weakest.is_accurate)
        with self._working():
            return report.Contents(
                error=self.error,
                outputs=self.outputs,
                attainable=self.attainable,
                lines=self.lines if blames else [],
                cancellations=self.cancellations if blames else [],
                events=self.events,
                remedies=self._remedies,
                doubt=self._reference.doubt,
                words=self._reference.most,
                platform=self._subject.platform,
                has_x64=self._subject.has_x64,
                has_narrowed=self._subject.has_narrowed,
                holds_floats=self._subject.holds_floats,
                has_other_outputs=self._subject.has_other_outputs,
                argument_types=[x.dtype.name for x in self._subject.arguments if is_floating(jax.typeof(x))],
            )

    def to_json(self) -> str:
        """All the fields as JSON. What is not known is null, and an infinite number is the largest float."""
        return report.as_json(self._contents(is_whole=True))

    def __str__(self) -> str:
        return report.as_text(self._contents(is_whole=False))

    def _repr_html_(self) -> str:
        return report.as_html(self._contents(is_whole=False))

    def __repr__(self) -> str:
        return f"<Audit: error={self.error:.1e}, digits={self.digits:.1f}. Print it for the report>"
