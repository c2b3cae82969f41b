"""The models of a study: the user's, and shipped ones for the other tasks."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from retina_jax.errors import InputError
from retina_jax.loading import load

OCT, PHOTO = "oct", "photo"
_TASKS = {OCT: ("fovea", "retina", "diagnosis"), PHOTO: ("quality",)}


class Models:
    """Indexed by task. A shipped model is loaded when the first scan needs it."""

    def __init__(self, sources: Sequence[str | os.PathLike[str]], allow_simulated: bool) -> None:
        self._loaded: dict[str, tuple[str, Any]] = {}
        self._lock = threading.Lock()
        self.estimators: list[Any] = []
        for source in sources:
            model = load(source, allow_simulated=allow_simulated)
            if model.simulated and not allow_simulated:
                raise InputError(
                    f"{source}: has seen simulated data only, so its answers would mean nothing. "
                    "Use a model trained on real data, or pass --allow_simulated"
                )
            estimates = model.task == "biometry"
            self.estimators += [model] * estimates
            for job in model.names if estimates else [model.task]:
                if job in self._loaded:
                    raise InputError(f"{source}: {self._loaded[job][0]} is a {job} model too")
                self._loaded[job] = str(source), model

    def __getitem__(self, task: str) -> Any:
        with self._lock:
            if task not in self._loaded:
                self._loaded[task] = "shipped", load(task)
            return self._loaded[task][1]

    @property
    def targets(self) -> list[Any]:
        return [target for estimator in self.estimators for target in estimator.targets]

    def of_kind(self, kind: str) -> list[Any]:
        return [self[task] for task in _TASKS.get(kind, ())] + self.estimators * (kind == PHOTO)

    def described(self) -> dict[str, dict[str, Any]]:
        """Those that were given or needed."""
        return {
            job: {"source": source, "sha256": model.sha256, "simulated": model.simulated}
            for job, (source, model) in sorted(self._loaded.items())
        }
