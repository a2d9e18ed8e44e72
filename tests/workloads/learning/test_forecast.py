import pytest

from tests.workloads.learning.made import ALONE, plan
from workloads.learning.forecast import Speed, Work, epochs_of, seconds_left
from workloads.learning.loop import train_stage

EPOCHS = [Work(100, 10, 320, 0), Work(200, 10, 320, 0)]


def test_the_work_foreseen_is_the_work_done(cohort, tmp_path):
    for stage in plan(cohort, tmp_path):
        train_stage(stage, cohort, ALONE)
        assert [each.trained for each in epochs_of(stage, cohort)] == [each.images for each in stage.history().epochs]


def test_the_time_left_allows_for_the_larger_images_to_come():
    assert [seconds_left(EPOCHS, step, speed) for step, speed in [(5, 32), (10, 32), (15, 8), (20, 8)]] == [
        45,
        40,
        20,
        0,
    ]


def test_workers_share_the_images_but_each_takes_every_step():
    speed = Speed("CPU", 1, 0, {100: 0.01, 200: 0.04}, update=0.5, scoring=0.02)
    assert speed.seconds(EPOCHS, 100, workers=2) == pytest.approx((3.2 + 12.8 + 2) / 2 + 10)
