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
from orchestrator.cluster.resources import Load, cluster_nodes, plan_side_by_side, room_for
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
from workloads.search.effects import weight_effects
from workloads.search.result import SearchResult
from workloads.search.trial import Trial, control_of, load_trials, ranked, unfinished
from workloads.storage import Location

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RECORDS = 5.0
RESTARTS = 3  # of a trial whose process is lost


@dataclass(frozen=True)
class Searched:
    found: SearchResult
    own: Location  # this and the next are study files
    best: Location
    page: Location
    run_id: str
    tracking_uri: str


def run_search(study: Study, tree: Tree) -> Searched:
    deadline = time.time() + 60 * (study.tune.minutes or math.inf)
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
            (search.folder / "outcome.json").write_json(found.summary())
        return Searched(found, own, best, page, mlflow.finish(), uri)


def _run_trials(search: Search, deadline: float) -> None:
    waiting = _to_resume(search)
    if not (waiting or search.next_trial()):
        return

    import ray
    from ray import tune

    from orchestrator.tune.steering import Halving, Proposer

    runtime.connect()
    study, trials = search.study, load_trials(search.folder)
    # Branches are short, so it is the whole trainings, with the study's own on a fresh seed, that share the cluster.
    long = min(search.planner.trunks + 1, study.tune.trials)
    workers, at_once = plan_side_by_side(study.train.workers, cluster_nodes(), Load.of(study.model, study.train), long)
    at_once = max(at_once, min(room_for(workers, cluster_nodes()), study.tune.trials))
    log.info("Running %d trials, %d at a time, to maximise %s.", study.tune.trials, at_once, search.objective)
    # A trial with several workers only drives them. It holds no core, and stays on this node, which outlives the rest.
    alone, here = workers.count == 1, {f"node:{ray.util.get_node_ip_address()}": 0.001}
    rays_own = ray.get_runtime_context().get_temp_dir()
    # Whatever its verbosity, Tune prints a banner that points at its scratch folder.
    with tempfile.TemporaryDirectory(prefix="tune-", dir=rays_own) as scratch, redirect_stdout(StringIO()):
        tune.Tuner(
            tune.with_resources(TrialRunner, tune.PlacementGroupFactory([workers.resources if alone else here])),
            tune_config=tune.TuneConfig(
                search_alg=Proposer(search, waiting, workers, deadline),
                scheduler=Halving(trials),
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=alone,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
            ),
        ).fit()


def _to_resume(search: Search) -> list[Trial]:
    """The unfinished trials, and those whose validation scores are needed and gone."""
    every = [*load_trials(search.folder), *load_trials(search.folder, "repeats")]
    controls = {0, *(control_of(trial, every).number for trial in every if trial.raises)}
    needed = (each for each in every if each.repeat or each.raises or each.number in controls)
    lost = [each for each in needed if each.status == "finished" and not each.logits_file(search.folder).exists()]
    names = {trial.name for trial in (*lost, *unfinished(every))}
    return [trial for trial in every if trial.name in names]


def _conclude(search: Search) -> SearchResult:
    trials, repeats = (load_trials(search.folder, kind) for kind in ("trials", "repeats"))
    for trial in (*trials, *repeats):
        if trial.is_abandoned:  # a kill may have come before it cleaned up
            free_storage(search.job(trial))
    if ranked(trials)[0].status != "finished":
        raise CxrError(f"No trial finished. The study's own settings {trials[0].status}: {trials[0].reason}")
    effects = weight_effects(trials, search.estimator, lambda trial: trial.logits(search.folder))
    confirmation = search.confirmation(trials)
    if following := search.planner.next_trial(trials):  # the time was up between two trials
        confirmation = replace(confirmation, wanted=(following,))
    found = SearchResult(str(search.objective), search.space.dimensions, trials, confirmation, effects)
    trunks = {trial.trunk for trial in found.comparable}
    kept = [each for each in trials if each.number in (0, found.best.number, *trunks)]
    kept += [each for each in repeats if each.number in (0, found.best.number) and each.status == "finished"]
    if confirmation.wanted or unfinished(trials):  # it will go on from any of them
        kept = [each for each in (*trials, *repeats) if each.status == "finished"]
    jobs = [search.job(trial) for trial in (*kept, *unfinished([*trials, *repeats]))]
    keep_for(search.folder, (place for job in jobs for place in (job.cohort, *(stage.folder for stage in job.stages))))
    return found


def _write_study(search: Search, trial: Trial, name: str, about: str) -> Location:
    """Private, since it names the hospitals' folders."""
    file = search.study.storage / "private" / "searches" / search.folder.name / f"{name}.yaml"
    settings = search.to_run(trial).model_dump(mode="json", exclude={"tune"}, exclude_unset=True)
    heading = f"# Trial {trial.number}, {about}. `cxr run` on this file reuses its training.\n"
    file.write_bytes((heading + yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)).encode())
    return file
