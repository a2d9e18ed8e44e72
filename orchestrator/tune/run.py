"""Run a search to its limits, then write the best study file and the page."""

import logging
import math
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO

import yaml

from orchestrator.activity import keep_for
from orchestrator.check.estimate import cohort_for_training
from orchestrator.check.preflight import require_ready
from orchestrator.cluster import runtime
from orchestrator.cluster.resources import Load, cluster_nodes, plan_side_by_side
from orchestrator.lease import lease
from orchestrator.resume import kept_cohorts
from orchestrator.study import Study
from orchestrator.study_file import Tree
from orchestrator.tracking.address import tracking_uri
from orchestrator.tracking.follow import Follower
from orchestrator.tracking.search import SearchRecorder
from orchestrator.tune.search import Search, open_search, space_of, studies_by_size
from orchestrator.tune.trial import TrialRunner, free_storage
from workloads.errors import CxrError
from workloads.report.search import render_search
from workloads.search.result import SearchResult
from workloads.search.trial import Trial, load_trials, ranked, unfinished
from workloads.storage import Location

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RECORDS = 5.0


@dataclass(frozen=True)
class Searched:
    found: SearchResult
    own: Location  # this and the next are study files
    best: Location
    page: Location
    run_id: str
    tracking_uri: str


def run_search(study: Study, tree: Tree) -> Searched:
    deadline = time.monotonic() + 60 * (study.tune.minutes or math.inf)
    require_ready(study)
    uri = tracking_uri(study.tracking.uri, study.storage)
    space = space_of(study, tree)
    with ExitStack() as held:
        cohorts = held.enter_context(kept_cohorts(studies_by_size(study, tree, space), "search", cohort_for_training))
        search = open_search(study, tree, space, cohorts)
        held.enter_context(lease(search.folder, "this search"))
        mlflow = Follower(
            uri, lambda uri: SearchRecorder(uri, study, str(search.objective), search.folder), search.folder
        )
        with mlflow.following(every=SECONDS_BETWEEN_RECORDS):
            _run_trials(search, deadline)
            found = _conclude(search)
            own = _write_study(search, found.trials[0], "own", "the study's own settings")
            best = _write_study(search, found.best, "best", f"the best by {search.objective}")
            page = search.folder / "search.html"
            page.write_bytes(render_search(study.name, found, search.cohort))
            jobs = [search.job(trial.values) for trial in (found.trials[0], found.best, *unfinished(found.trials))]
            keep_for(search.folder, (place for job in jobs for place in (job.cohort, *(s.folder for s in job.stages))))
            (search.folder / "outcome.json").write_json(found.summary())
        return Searched(found, own, best, page, mlflow.finish(), uri)


def _run_trials(search: Search, deadline: float) -> None:
    earlier = load_trials(search.folder)
    for trial in earlier:
        if trial.is_abandoned:  # a kill may have come before it cleaned up
            free_storage(search.job(trial.values))
    for trial in earlier[:1] + ranked(earlier)[:1]:  # the gain is worked out from their stages, which may be gone
        stage = search.job(trial.values).stages[-1]
        if trial.status == "finished" and not (stage.weights.exists() and stage.history()):
            replace(trial, status="running").save(search.folder)
    trials = load_trials(search.folder)
    exhausted = search.space.propose(trials, search.study.seed) is None
    if not (count := len(unfinished(trials)) + (0 if exhausted else max(search.study.tune.trials - len(trials), 0))):
        return

    import ray
    from ray import tune

    from orchestrator.tune.steering import Halving, Proposer

    runtime.connect()
    load = Load.of(search.study.model, search.study.train)
    workers, concurrent = plan_side_by_side(search.study.train.workers, cluster_nodes(), load, count)
    log.info("Running %d trials, %d at a time, to maximise %s.", count, concurrent, search.objective)
    # A trial only drives its workers. It holds no core, and stays on this node, which outlives the others.
    here = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    rays_own = ray.get_runtime_context().get_temp_dir()
    # Whatever its verbosity, Tune prints a banner that points at its scratch folder.
    with tempfile.TemporaryDirectory(prefix="tune-", dir=rays_own) as scratch, redirect_stdout(StringIO()):
        tune.Tuner(
            tune.with_resources(TrialRunner, tune.PlacementGroupFactory([here])),
            tune_config=tune.TuneConfig(
                search_alg=Proposer(search, workers, deadline),
                scheduler=Halving(trials),
                num_samples=count,
                max_concurrent_trials=concurrent,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch, verbose=0, checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False)
            ),
        ).fit()


def _conclude(search: Search) -> SearchResult:
    trials = load_trials(search.folder)
    first, best = trials[0], ranked(trials)[0]
    if best.status != "finished":
        raise CxrError(f"No trial finished. The study's own settings {first.status}: {first.reason}")
    gain = None
    if first.status == "finished":
        before, after = (search.job(each.values).stages[-1].logits(each.kept_epoch) for each in (first, best))
        gain = search.objective.gain(before, after)
    return SearchResult(str(search.objective), search.space.dimensions, trials, gain)


def _write_study(search: Search, trial: Trial, name: str, about: str) -> Location:
    """Private, since it names the hospitals' folders."""
    file = search.study.storage / "private" / "searches" / search.folder.name / f"{name}.yaml"
    settings = search.to_run(trial.values).model_dump(mode="json", exclude={"tune"}, exclude_unset=True)
    heading = f"# Trial {trial.number}, {about}. `cxr run` on this file reuses its training.\n"
    file.write_bytes((heading + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)).encode())
    return file
