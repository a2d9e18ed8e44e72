"""A comparison in MLflow: its page, its verdict, and each difference that is judged."""

from orchestrator.tracking.experiment import Experiment
from workloads.evaluation.comparison import Comparison
from workloads.evaluation.evaluate import interval_keys
from workloads.evaluation.metrics import Metrics
from workloads.storage import Location

FILES = ("comparison.", "tables/")


class ComparisonRecorder:
    def __init__(self, uri: str, study: str, folder: Location, comparison: Comparison) -> None:
        reference, *others = (arm.name for arm in comparison.arms)
        title = f"compare: {', '.join(others)} against {reference}"[:200]
        self._entry = Experiment.open(uri, study).entry(folder.name, title, tags={"cxr.kind": "comparison"})
        self._folder, self._comparison, self.id = folder, comparison, self._entry.id

    def update(self, finished: bool) -> None:
        # An arm goes by its number in a key, where MLflow allows few of the characters of a setting.
        arms = {arm.name: f"arm_{number}" for number, arm in enumerate(self._comparison.arms)}
        self._entry.describe({number: name for name, number in arms.items()})
        differences: Metrics = {}
        for each in self._comparison.contrasts:
            if each.judged:
                subject = f"{each.outcome}/{each.centre}/{arms[each.arm]}"
                differences |= interval_keys(f"{each.metric}_difference", subject, each.paired.difference)
        self._entry.log_once(differences)
        self._entry.log_files(self._folder, (file.path for file in self._folder.files() if file.path.startswith(FILES)))
        self._entry.note(self._comparison.lines(), {"Report": self._entry.page("artifacts/comparison.html")})
        self.set_status("FINISHED")

    def set_status(self, status: str) -> None:
        self._entry.set_status(status)
