"""Measure, grade and attack the accuracy of a matrix product: mixpert's, or your own."""

if __name__ != "mixpert.accuracy":  # a checkout would otherwise load each module twice
    raise ImportError("This folder is a part of mixpert. Import it as mixpert.accuracy.")

from . import containers, contractions, strategies
from .beyond import Beyond, beyond
from .bounds import BoundMap, bound_map
from .campaign import Campaign, attack_mixpert
from .diagnosis import Diagnosis, diagnose
from .grades import Grades, grade
from .reference import Comparison, Errors, Reference
from .searching import Finding, search
from .subjects import Subject
from .violations import Violation

__all__ = [
    "Beyond",
    "BoundMap",
    "Campaign",
    "Comparison",
    "Diagnosis",
    "Errors",
    "Finding",
    "Grades",
    "Reference",
    "Subject",
    "Violation",
    "attack_mixpert",
    "beyond",
    "bound_map",
    "containers",
    "contractions",
    "diagnose",
    "grade",
    "search",
    "strategies",
]
