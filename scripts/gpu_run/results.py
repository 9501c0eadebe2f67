"""results.json and log.txt. The first alone is enough to go on from."""

import collections
import json
import textwrap
import time
from pathlib import Path
from typing import Any

from mixpert._support.atomic import replacing

from .jobs.sweep import tuning_of

NAME = "results.json"
_MOST_LOGGED = 100_000  # characters of one step's output, so that the log stays small enough to copy


def load(folder: Path, resume: Path | None) -> dict[str, Any] | None:
    """The results to go on from, if there are any."""
    own = folder / NAME
    path = resume or own
    if resume is None and not own.exists():
        return None
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        is_ours = isinstance(stored["setting"], dict) and isinstance(stored["steps"], dict)
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}. Name the {NAME} of an earlier run.") from None
    except (ValueError, TypeError, KeyError):
        is_ours = False
    if not is_ours:
        raise ValueError(f"{path} was not written by this command. Move it, or name another.")
    if own.exists() and own.read_bytes() != path.read_bytes():
        raise ValueError(f"{own} would be lost. Leave out --resume to go on from it, or name another --out.")
    return stored


class Results:
    """`setting` is what must stay the same for figures to belong together."""

    def __init__(self, folder: Path, setting: dict[str, Any], earlier: dict[str, Any] | None) -> None:
        self.stored = earlier or {"setting": setting, "commands": 0, "tuning": None, "steps": {}}
        before = self.stored["setting"]
        if changes := [f"{key} was {before.get(key)} and is {x}" for key, x in setting.items() if before.get(key) != x]:
            raise ValueError(
                f"The earlier results are of another run: {'; '.join(changes)}. "
                "To start anew, name an empty --out and leave out --resume."
            )
        self.stored["commands"] += 1
        for step in self.stored["steps"].values():
            for attempt in step["attempts"]:
                attempt["outcome"] = "killed" if attempt["outcome"] == "running" else attempt["outcome"]
        self._folder = folder
        self._logged: collections.Counter[str] = collections.Counter()
        for draft in folder.glob(f".{NAME}.*.partial"):  # of a command that was killed while it saved
            draft.unlink()
        self.save()
        self.log("command", f"number {self.stored['commands']}, {setting}")

    def attempts(self, step: str) -> list[dict[str, Any]]:
        return list(self.stored["steps"].get(step, {}).get("attempts", []))

    def begin(self, step: str) -> None:
        attempts = self.stored["steps"].setdefault(step, {"attempts": [], "items": {}})["attempts"]
        attempts.append({"command": self.stored["commands"], "outcome": "running", "new_items": 0})
        self.save()
        self.log(step, "running")

    def record(self, step: str, item: str, fields: dict[str, Any]) -> None:
        items = self.stored["steps"][step]["items"]
        self.attempts(step)[-1]["new_items"] += item not in items
        items[item] = {**fields, "command": self.stored["commands"]}
        self.save()
        self.log(step, f"{item}: {fields['outcome']}")

    def end(self, step: str, **fields: Any) -> None:
        self.attempts(step)[-1].update(fields)
        self.save()
        self.log(step, fields["outcome"])

    def save(self) -> None:
        self.stored["tuning"] = tuning_of(self.stored["steps"])
        with replacing(self._folder / NAME) as file:
            file.write(json.dumps(self.stored, indent=1, allow_nan=False).encode())

    def log(self, step: str, text: str) -> None:
        with (self._folder / "log.txt").open("a", encoding="utf-8") as file:
            print(textwrap.indent(text.rstrip("\n"), f"{time.strftime('%X')} [{step}] "), file=file)

    def log_output(self, step: str, text: str) -> None:
        if (room := _MOST_LOGGED - self._logged[step]) > 0 and text.strip():
            self.log(step, text if len(text) < room else f"{text[:room]}\nNo more of this step's output is logged.")
            self._logged[step] += len(text)
