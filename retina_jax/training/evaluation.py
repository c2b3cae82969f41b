"""What every task's evaluation shares: the model, the patients it has not seen, and the files."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from retina_jax import paths
from retina_jax.datasets.fingerprints import RowSchema
from retina_jax.datasets.manifest import Row, data_name
from retina_jax.datasets.splits import CALIBRATION, PARTS
from retina_jax.errors import InputError
from retina_jax.reports.page import Section, render_page
from retina_jax.training import companions, hosts, lineage, run_split
from retina_jax.training import workdir as files
from retina_jax.training.backups import Backups
from retina_jax.training.predictor import check_simulated
from retina_jax.training.weights import TUNED, read_lineage, read_weights, shipped_names

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_log = logging.getLogger(__name__)
_SIMULATED_TEST = "These figures are from simulated data, and say nothing about real eyes."
_SIMULATED_MODEL = "This model was trained on simulated data only."


class Evaluation:
    """An evaluation of a workdir's best checkpoint.

    One that ends a run has `resumed_from_step`, and writes in the workdir. Any other writes under
    `eval/`.

    Attributes:
        data_settings: the config's `data` section if it names data, or else the run's own.
        data: what that names. Empty means the simulator.
        settings: the config's `evaluation` section. All other settings are the checkpoint's.
        notes: shown at the top of the report.
    """

    def __init__(
        self,
        config: "ConfigDict",
        workdir: str | os.PathLike[str],
        resumed_from_step: int | None = None,
    ) -> None:
        # A shipped model's name also names the directory that gets its results.
        source = hosts.on_first(_resolve_source, workdir)
        self._source, workdir = source, paths.locate(workdir)
        self.variables, self.info = hosts.on_first(read_weights, source)
        self._lineage = hosts.on_first(read_lineage, source)
        trained = self.info["config"]
        if trained["task"] != config.task:
            raise InputError(f"{workdir}: holds a {trained['task']} model, not {config.task}")
        self.workdir, self.settings = workdir, config.evaluation
        # config.json has the data's path at the last resume.
        own_data = (self._read("config.json") or trained)["data"]
        self.data_settings = config.data if data_name(config.data) else own_data
        self.data = data_name(self.data_settings)
        check_simulated(workdir, self.info, config, self.data)
        simulated, simulated_model = not self.data, self.info["simulated"]
        self.notes = [*[_SIMULATED_TEST] * simulated, *[_SIMULATED_MODEL] * simulated_model]
        if self.data and not self._lineage.is_complete:
            self.notes.append(lineage.INCOMPLETE)
        self._facts = {
            "step": self.info["step"],
            "simulated": simulated,
            "trained_on_simulated_only": simulated_model,
        }
        if resumed_from_step is None:
            _log.info("The model and its settings are the workdir's own.")
            self.folder = workdir / "eval"
        else:
            self.folder = workdir
            self._facts = {"resumed_from_step": resumed_from_step, **self._facts}
            self._note_split()

    def open[T](self, predictor: Callable[..., T], *companions: Any) -> T:
        """The model. Whether it may be given these data has been checked."""
        return predictor(self.variables, self.info, *companions, allow_simulated=True)

    def companion(self, field: str) -> companions.Weights:
        return hosts.on_first(companions.kept, self._source, self.info, field)

    def tune(self, section: str, values: Mapping[str, Any], **basis: Any) -> None:
        """Records what was chosen after training, which `load` then adds to the config."""
        self.info["config"].setdefault(section, {}).update(values)
        tuned = {"basis": self._basis(basis), "config": {section: values}}
        hosts.on_first(files.write_json, self.workdir / TUNED, tuned)

    def is_tuned(self, **basis: Any) -> bool:
        """Whether `tune` has been called for this checkpoint, on this basis."""
        return self._read(TUNED).get("basis") == self._basis(basis)

    def _basis(self, basis: Mapping[str, Any]) -> dict[str, Any]:
        return {"step": self.info["step"], **basis}

    def _read(self, name: str) -> dict[str, Any]:
        path = self.workdir / name
        return hosts.on_first(lambda: files.read_json(path) if path.exists() else {})

    def unseen(self, rows: Sequence[Row], schema: RowSchema) -> list[Row]:
        """Leaves out the patients that the model or an ancestor trained or validated on."""
        hosts.check_same(f"copies of {self.data}", [row.cells for row in rows])
        seen = self._lineage.train | self._lineage.validation
        patients = seen.find_patients(run_split.read_scans(rows, schema))
        if not (unseen := [row for row in rows if row.patient not in patients]):
            raise InputError(
                f"{self.data}: {self.workdir} trained or validated on all of its patients"
            )
        if patients:
            self._facts |= {
                "seen_patients": len(patients),
                "excluded_scans": len(rows) - len(unseen),
            }
            self.notes.append(
                f"{len(rows) - len(unseen)} scans are left out: the model, or one that it started "
                f"from, trained or validated on their {len(patients)} patients."
            )
        return unseen

    def _note_split(self) -> None:
        split = self._read(files.SPLIT)
        entries = (
            e for name in (*PARTS, CALIBRATION, run_split.EXCLUDED) for e in split.get(name, ())
        )
        if count := len({entry["patient"] for entry in entries if entry.get("seen_by_ancestor")}):
            self._facts["seen_patients"] = count
            self.notes.append(
                f"{count} patients are kept out of the test set: the model of init_from, or an "
                "ancestor of it, trained or validated on their ids, files or images."
            )
        if count := len(split.get(run_split.EXCLUDED, ())):
            self._facts["excluded_scans"] = count
            self.notes.append(
                f"{count} held-out scans are left out: their patients or images were seen before. "
                f"{files.SPLIT} lists them."
            )

    def write(
        self,
        title: str,
        figures: Mapping[str, Any],
        predictions: Sequence[Mapping[str, Any]],
        sections: Sequence[Section],
    ) -> dict[str, Any]:
        """Writes metrics.json, predictions.csv and report.html. Returns the first's content."""
        figures = {**self._facts, **figures}
        if not predictions:
            self.notes.append("No patient was held out, so nothing was measured.")

        def write_files() -> None:
            backups = Backups(self.folder)
            backups.write("metrics.json", files.encode_json(figures))
            if predictions:
                backups.write("predictions.csv", files.encode_csv(predictions))
            else:
                backups.remove("predictions.csv")
            backups.write(
                "report.html", files.encode_text(render_page(title, self.notes, sections))
            )

        hosts.on_first(write_files)
        for note in self.notes:
            _log.info("%s", note)
        for name, value in figures.items():
            if name.endswith("percent") and "/" not in name:
                _log.info("%s: %.1f", name, value)
            elif name.rpartition("/")[2] in ("mae", "r2") and "subgroup/" not in name:
                _log.info("%s: %.3f", name, value)
        _log.info("Wrote %s.", self.folder / "report.html")
        return figures


def _resolve_source(workdir: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A shipped model's name stays a name, unless a model of the user's has that path."""
    directory = paths.locate(workdir)
    has_model = any((directory / name).exists() for name in ("checkpoints", "weights.npz"))
    return workdir if workdir in shipped_names() and not has_model else directory
