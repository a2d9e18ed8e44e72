"""The paper's Figure 2: the network's last layer in two dimensions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from workloads.evaluation.sample import Sample
from workloads.evaluation.shortcuts import embeddings, spread_evenly
from workloads.evaluation.slices import UNKNOWN
from workloads.report.charts import coloured
from workloads.report.drawing import COLOURS, Chart, legend_entries, panel

MOST_IMAGES, FEWEST_IMAGES = 800, 10
COMPONENTS = 30
BACKGROUND = {"no finding": "#c5cdd6", UNKNOWN: "#e3d9c6", "all others": "#8793a0"}


def embedding_chart(sample: Sample) -> Chart | None:
    """t-SNE by finding, centre and vendor. None where there is nothing to lay out."""
    rows = spread_evenly(sample, MOST_IMAGES)
    if len(rows) < FEWEST_IMAGES or not (features := embeddings(sample, rows)).any():
        return None
    points = _tsne(features)
    views = {
        "By finding": [_findings(sample, row) for row in rows],
        "By centre": [sample.cases[row].centre for row in rows],
        "By vendor": [sample.cases[row].vendor or UNKNOWN for row in rows],
    }
    views = {title: names for title, names in views.items() if set(names) != {UNKNOWN}}
    palettes = [_palette(names) for names in views.values()]
    below = 0.15 + 0.2 * max(len(colours) for _, colours in palettes)
    panels = [panel(title, 3.2 + below, left=0.1, bottom=below) for title in views]
    for axes, (names, colours) in zip(panels, palettes, strict=True):
        axes.scatter(
            points[:, 0], points[:, 1], c=[colours[name] for name in names], s=9, linewidths=0, rasterized=True
        )
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
        axes.legend(*legend_entries(colours), loc="upper left", bbox_to_anchor=(0, 0))
    return Chart(panels)


def _tsne(features: np.ndarray) -> np.ndarray:
    with threadpool_limits(1):  # the layout would depend on the number of threads
        reduced = PCA(min(COMPONENTS, *features.shape), random_state=0).fit_transform(features)
        start = "pca" if reduced.shape[1] > 1 else "random"
        tsne = TSNE(perplexity=min(30, len(features) / 4), max_iter=500, angle=0.7, init=start, random_state=0)
        return tsne.fit_transform(reduced)


def _findings(sample: Sample, row: int) -> str:
    labels = sample.labels[row]
    present = [name for name, label in zip(sample.findings, labels, strict=False) if label == 1]
    if not present:
        return "no finding" if labels[-1] == 0 else UNKNOWN
    return present[0] if len(present) == 1 else "several findings"


def _palette(names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The names with the rarest pooled, and a colour for each."""
    common = Counter(name for name in names if name not in BACKGROUND).most_common(len(COLOURS))
    colours = coloured(sorted(name for name, _ in common))
    pooled = [name if name in colours or name in BACKGROUND else "all others" for name in names]
    return pooled, colours | {name: colour for name, colour in BACKGROUND.items() if name in pooled}
