"""A comparison in MLflow: its page, its verdict, and each arm's difference in macro AUC at each centre."""

from orchestrator.tracking.experiment import Experiment
from workloads.evaluation.comparison import Comparison
from workloads.storage import Location


class ComparisonRecord:
    def __init__(self, uri: str, study: str, folder: Location, comparison: Comparison) -> None:
        reference, *others = (arm.name for arm in comparison.arms)
        title = f"compare: {', '.join(others)} against {reference}"[:200]
        self._entry = Experiment.open(uri, study).entry(folder.name, title, tags={"cxr.kind": "comparison"})
        self._folder, self._comparison, self.id = folder, comparison, self._entry.id

    def update(self, finished: bool) -> None:
        self._entry.log_once(
            {
                f"auc_difference{end}/{each.arm}/{each.centre}": getattr(each.paired.difference, part)
                for each in self._comparison.contrasts
                if (each.metric, each.outcome) == ("auc", "macro")
                for end, part in (("", "value"), ("_low", "low"), ("_high", "high"))
            }
        )
        self._entry.log_files(self._folder, ("comparison.html", "comparison.json"))
        self._entry.note(self._comparison.lines())
        self.set_status("FINISHED")

    def set_status(self, status: str) -> None:
        self._entry.set_status(status)
