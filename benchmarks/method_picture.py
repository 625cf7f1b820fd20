"""Draw docs/images/method.png."""

import matplotlib.pyplot as plt
import numpy as np

from drumlin.models import PeakClusterer
from testkit.generated import BLOBS, SHAPES


def main() -> None:
    figure, panels = plt.subplots(2, 3, figsize=(11, 7), layout="constrained")
    for (image, scatter), name in zip(panels.T, ("noisy", "noisy-arcs", "spirals"), strict=True):
        points = (BLOBS | SHAPES)[name](np.random.default_rng(0))[0]
        model = PeakClusterer(seed=0)
        model.learn_many(points)
        colours = {cluster: f"C{index}" for index, cluster in enumerate(model.clusters)}
        image.imshow(model.responses, cmap="Greys")
        for peak in model.peaks:
            image.plot(
                peak.column,
                peak.row,
                "o",
                color=colours[peak.cluster],
                markeredgecolor="white",
                markersize=11,
            )
        scatter.scatter(
            *points.T, s=5, c=[colours.get(cluster, "0.75") for cluster in model.predict_many(points)]
        )
        image.set(title="The map's responses and peaks", xticks=[], yticks=[])
        scatter.set(title=f"{model.n_clusters} clusters", xticks=[], yticks=[])
    figure.savefig("docs/images/method.png", dpi=80)


if __name__ == "__main__":
    main()
