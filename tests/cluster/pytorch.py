"""This environment's PyTorch, lent to another, which would otherwise download gigabytes of CUDA libraries."""

import re
from importlib.metadata import distributions
from pathlib import Path

PYTORCH = re.compile(r"(torch|torchvision|triton|nvidia[-_].*|cuda[-_].*)", re.IGNORECASE)


def pytorch_folders():
    """What PyTorch and its CUDA libraries have put in site-packages."""
    ours = [each for each in distributions() if PYTORCH.fullmatch(each.name)]
    tops = {Path(each.locate_file(file.parts[0])) for each in ours for file in each.files}
    return sorted(top for top in tops if top.name not in ("..", "__pycache__"))
