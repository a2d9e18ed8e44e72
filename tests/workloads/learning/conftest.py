import pytest
import torch

from tests.workloads.learning.made import make_cohort

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
