"""Uncertainty quantification with, and for, vision-language models."""

__version__ = "0.4.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlmuq.belief.estimator import Belief
    from vlmuq.failure.second_opinion import SecondOpinion
    from vlmuq.function_space.classifier import Classifier
    from vlmuq.laplace.zero_shot import ZeroShotClassifier
    from vlmuq.loading import load
    from vlmuq.triage.estimator import Triage

__all__ = ["Belief", "Classifier", "SecondOpinion", "Triage", "ZeroShotClassifier", "load"]

# Imported on first use, since torch takes seconds to load.
_HOMES = {
    "Belief": "belief.estimator",
    "Classifier": "function_space.classifier",
    "SecondOpinion": "failure.second_opinion",
    "Triage": "triage.estimator",
    "ZeroShotClassifier": "laplace.zero_shot",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vlmuq' has no attribute {name!r}")
    return getattr(import_module(f"vlmuq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
