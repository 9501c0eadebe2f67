"""What NVIDIA's assembler makes of PTX."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from typing import NamedTuple

_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?(?!NOP)([\w.]+)", re.MULTILINE)
_FLOAT64 = re.compile(r"^D(ADD|MUL|FMA|MMA|MNMX|SETP)|\.F64|MUFU.*64")
_LOAD_BITS = re.compile(r"LDG?\.E(?:.*?\.[US]?(8|16|64|128)\b)?")


class Kernel(NamedTuple):
    name: str
    ptx: str
    report: str  # of `ptxas -v`
    instructions: list[str]  # without their operands

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"Used (\d+) registers", self.report)))

    @property
    def spilled_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.report)))

    @property
    def serialized(self) -> bool:
        """Whether `ptxas` had to wait after each wgmma."""
        return "serialized" in self.report

    @property
    def float64_instructions(self) -> set[str]:
        """Arithmetic, comparisons and conversions."""
        return set(filter(_FLOAT64.search, self.instructions))

    def instructions_per_entry(self, entry_bytes: int) -> float:
        """Of a pass with no loop, which reads so many bytes of each entry.

        A thread takes a power of two of entries, and the data of their lines weighs less than they do.
        """
        loaded = sum(int(load[1] or 32) // 8 for load in map(_LOAD_BITS.match, self.instructions) if load)
        return len(self.instructions) / (1 << (loaded // entry_bytes).bit_length() - 1)


@functools.cache
def assemble(ptx: str) -> Kernel:
    """It takes the name of the first entry."""
    name, target = (re.findall(rf"\.{field} (\w+)", ptx)[0] for field in ("entry", "target"))
    with tempfile.NamedTemporaryFile() as cubin:
        report = _run("ptxas", "-v", f"-arch={target}", "-o", cubin.name, "-", stdin=ptx).stderr
        return Kernel(name, ptx, report, _INSTRUCTION.findall(_run("nvdisasm", "--print-code", cubin.name).stdout))


def find_tool(name: str) -> str | None:
    """In NVIDIA's wheels, or else on the path."""
    wheels = importlib.util.find_spec("nvidia")
    folders = [f"{root}/cu13/bin" for root in (wheels and wheels.submodule_search_locations) or ()]
    return shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()]))


def _run(tool: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(find_tool(tool)), *arguments], input=stdin, capture_output=True, text=True, check=True)
