"""A report in words and tables, as plain text that the terminal and the page both lay out."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._proof.overlap import PROOF_PRODUCTS
from .._ways.explanation import Explanation, percentage
from .beyond import Beyond
from .bounds import BoundMap, MapRow
from .campaign import Campaign
from .diagnosis import Diagnosis, DynamicRange, LostLine, cheapest_proving
from .grades import BLAS_THRESHOLD
from .reference import Errors

_RUNS_LISTED = 12


class Section(NamedTuple):
    title: str
    text: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    code: str = ""


GLOSSARY = Section(
    "Words",
    "A line is a row of a or a column of b. mixpert rounds each line to integers, and multiplies those exactly in "
    "several INT8 products. A limb is one base-256 digit of such an integer: Limbs(3) cuts each into 3, and takes a "
    "product for each of the 9 pairs, or only for the heaviest, as in products=6. A residue is the integer's remainder "
    "after division by a number up to 256: Residues(8) has 8 such divisors, and takes a product for each. Either "
    "choice is a configuration. A call takes the usual way if a few sums over each line prove tol, by the angle bound, "
    "and else the careful way, which bounds each entry. What that cannot prove goes to the fallback, in floats.",
)


def number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3g}" if value == 0 or 0.01 <= value < 1000 else f"{value:.1e}"


def label(row: MapRow) -> str:
    return row.name if row.kind == "fixed" else short_name(row.name)


def short_name(call: str) -> str:
    call = re.sub(r"mixpert\.MultiWord\(.*range\((\d)\)\)\)", r"\1 words", call)
    return call.replace("(a, b)", "").replace("a, b, ", "")


def map_sections(found: BoundMap) -> list[Section]:
    def bound(row: MapRow, kind: str) -> str:
        return "" if row.kind == "native" else number(row.bound if row.kind in (kind, "automatic") else None)

    def mark(passed: bool) -> str:
        return "pass" if passed else "fail"

    rows, first = found.rows, found.rows[0]
    best = {row.name.split("(")[0]: row for row in rows if row.kind == "fixed"}
    graded = [*(row for row in rows if row.kind != "fixed"), *best.values()]
    sizes = list(first.grades.ratios_by_size)
    return [
        Section(
            f"Bounds: {found.dtype}, K = {found.inner:,}",
            "Normwise errors are over norm2(row) * norm2(column), and entrywise ones over |a| @ |b|. A fixed "
            "configuration has no entrywise bound; mixpert.matmul proves one from the data on each call. The worst "
            f"errors are from a search of {first.search.examples:,} examples with seed {found.seed}."
            + " Each product is four real ones."
            * found.dtype.startswith("complex"),
            ("", "products", "normwise bound", "worst found", "entrywise bound", "worst found"),
            [
                (
                    label(row),
                    str(row.products or ""),
                    bound(row, "fixed"),
                    number(row.search.normwise),
                    bound(row, "automatic"),
                    number(row.search.entrywise),
                )
                for row in rows
            ],
        ),
        Section(
            "Typical error",
            "The relative Frobenius error on (rand - 0.5) * exp(phi * randn).",
            ("", *(f"phi {phi:g}" for phi in first.grades.typical)),
            [(label(row), *map(number, row.grades.typical.values())) for row in rows],
        ),
        Section(
            f"Grades on {found.device}",
            "The test ratio is error / (eps * |a| @ |b|) on the worst entry. The reference BLAS wants it under "
            f"{BLAS_THRESHOLD}, here on the families above. Demmel's grade A wants it to grow at most linearly with "
            "the length n of the sums, here to stay under n, on badly scaled input too.",
            ("", "BLAS ratio", "BLAS test", *(f"n={n}" for n in sizes), "grade A"),
            [
                (
                    label(row),
                    number(max(row.grades.blas_ratios.values())),
                    mark(row.grades.passes_blas),
                    *map(number, row.grades.ratios_by_size.values()),
                    mark(row.grades.grade_a),
                )
                for row in graded
            ],
        ),
    ]


def beyond_sections(found: Beyond) -> list[Section]:
    return [
        Section(
            f"Beyond the default: {found.dtype}",
            "The error is the largest over |a| @ |b|, against the exact product. An entry is misrounded if it is not "
            "the float nearest that product.",
            ("operands", "call", "way", "INT8 products", "error", "misrounded"),
            [
                (
                    x.operands,
                    x.call.replace("mixpert.", ""),
                    x.explanation.way or "none",
                    f"{x.explanation.products:,}",
                    number(x.errors.entrywise),
                    "" if x.misrounded is None else f"{x.misrounded:,} of {x.checked_entries:,}",
                )
                for x in found.rows
            ],
        ),
    ]


def campaign_sections(found: Campaign) -> list[Section]:
    return [
        Section(
            "Search",
            f"{found.examples:,} examples with seed {found.seed}, {found.aimed:,} of them aimed at the angle bound. "
            f"INT8 served {found.on_int8:,} whole, {sum(x.on_usual_way for x in found.findings):,} by that bound. "
            f"{found.einsums.examples:,} more were of einsum. "
            "The last two columns are for the INT8 call that came nearest its bound.",
            ("", "type", "K", "examples", "on INT8", "worst error / bound", "on INT8", "its bound"),
            [
                (
                    short_name(x.subject).removeprefix("mixpert.matmul(").removesuffix(")").replace("mixpert.", ""),
                    x.dtype,
                    *(f"{count:,}" for count in (x.shape[2], x.examples, x.on_int8)),
                    *map(number, (x.worst_ratio, x.int8_ratio, x.int8_bound)),
                )
                for x in found.findings
            ],
        ),
    ]


def diagnosis_sections(found: Diagnosis, names: Sequence[str] = ("a", "b"), notes: Sequence[str] = ()) -> list[Section]:
    def measured(errors: Errors) -> list[str]:
        return [number(x) for x in (errors.entrywise, errors.normwise, errors.frobenius, errors.blas_ratio)]

    record = found.explanation
    checked = (
        "on every entry"
        if found.checked_entries == found.entries
        else f"on a sample of {found.checked_entries:,} of the {found.entries:,} entries (seed {found.seed})"
    )
    rows = [
        (
            str(x.config),
            _with_proof(x.total_products),
            percentage(x.provable_share),
            number(x.proven),
            *measured(x.errors),
        )
        for x in found.configs
    ]
    ours = _products(record), percentage(record.int8_share), number(record.error_bound), *measured(found.errors)
    rows.append(("mixpert.matmul", *ours))
    rows += [(short_name(name), "", "", "", *measured(errors)) for name, errors in found.native_errors.items()]
    return [
        Section(
            "Dynamic range",
            " ".join([f"a is {names[0]} and b is {names[1]}, multiplied in {found.dtype}.", *notes])
            + " A span is log2(largest / smallest) in a row of a or a column of b.",
            ("", "shape", "smallest", "largest", "median span", "widest span", "zeros", "subnormal", "Inf or NaN"),
            [("a", *_range_cells(found.a)), ("b", *_range_cells(found.b))],
        ),
        Section(
            f"Configurations at tol = {found.tol:.3g}",
            f"Errors are measured in exact arithmetic {checked}. The proven and entrywise errors are over |a| @ |b|. "
            "A configuration's row is for INT8 alone, on the careful way, which balances the operands and spends "
            f"{PROOF_PRODUCTS} more products on its proof. The row of mixpert.matmul includes any fallback.",
            ("", "INT8 products", "proves tol on", "proven", "entrywise", "normwise", "Frobenius", "BLAS ratio"),
            rows,
        ),
        Section(
            "The call",
            " ".join([record.reason, *_why_these_products(found)]),
            code="\n\n".join([found.call, *(f"# {gain}:\n{call}" for gain, call in found.alternatives.items())]),
        ),
        *([_lost_section(found)] if found.lost_lines else []),
    ]


def _with_proof(total: int) -> str:
    return f"{total - PROOF_PRODUCTS} + {PROOF_PRODUCTS} = {total}"


def _products(record: Explanation) -> str:
    return _with_proof(record.products) if record.way == "careful" and record.config else str(record.products)


def _why_these_products(found: Diagnosis) -> Iterator[str]:
    record, cheapest = found.explanation, cheapest_proving(found.configs)
    if record.way == "usual":
        yield f"That is the usual way, whose proof takes no product, so the call runs {record.products} INT8 products."
    elif record.way == "careful" and record.config:
        yield (
            f"The angle bound could not prove tol, so the call takes the careful way and runs {_products(record)} INT8 "
            f"products: those of {record.config}, and {PROOF_PRODUCTS} for the proof."
        )
        if len(found.ladder) > 1:
            yield (
                f"That way picks a rung from {found.ladder[0]} to {found.ladder[-1]} before it multiplies: the first "
                "that the proof's products alone prove on every row, else the first that leaves little to repair, "
                "else the last."
            )
        if cheapest and cheapest.config in found.ladder and cheapest.total_products < record.products:
            yield "The table's proofs also draw on the finished product, so they can pass on a lower rung."
    if cheapest and (record.fallback or cheapest.total_products < record.products):
        yield (
            f"The cheapest row that proves tol on every entry is {cheapest.config}, "
            f"at {_with_proof(cheapest.total_products)} products."
        )


def _range_cells(x: DynamicRange) -> list[str]:
    sizes = number(x.smallest), number(x.largest), f"{x.median_span:.0f}", f"{x.widest_span:.0f}"
    return [" x ".join(map(str, x.shape)), *sizes, *(f"{n:,}" for n in (x.zeros, x.subnormal, x.non_finite))]


def _lost_section(found: Diagnosis) -> Section:
    def why(line: LostLine) -> str:
        if line.cause == "non-finite":
            return "holds Inf or NaN"
        other = "column" if line.side == "row" else "row"
        return f"with {other} {line.against}, |a| @ |b| is {number(line.overlap)} of the two norms' product"

    sides = ("Rows of a", found.lost_rows), ("Columns of b", found.lost_columns)
    counted = [f"{name} ({len(lines):,}, counted from 0): {_runs(lines)}." for name, lines in sides if lines]
    whole = "That is too many to repair, so the whole product falls back. " * (found.explanation.int8_share == 0)
    return Section(
        "Where INT8 cannot serve",
        f"{' '.join(counted)} {whole}INT8's error follows the norms of a row and a column, so it cannot be proven "
        "small where their large values miss each other. The worst lines:",
        ("", "span", "why"),
        [(f"{line.side} {line.index}", f"{line.span:.0f}", why(line)) for line in found.lost_lines],
    )


def _runs(indices: Sequence[int]) -> str:
    present = set(indices)
    starts, ends = ([i for i in indices if i + step not in present] for step in (-1, 1))
    runs = [str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)]
    return ", ".join(runs[:_RUNS_LISTED]) + (" and more, which --json lists" if len(runs) > _RUNS_LISTED else "")
