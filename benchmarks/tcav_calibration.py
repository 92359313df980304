"""How often a meaningless concept is called significant: python benchmarks/tcav_calibration.py

Each trial draws a "concept" of 50 from the 500 random photos, and tests it against the other 450
for zebras at three layers of ResNet-18. The usual t-test gets the same photos, as ten random sets
of 45 at one layer. Needs AUDITKIT_DATA.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from auditkit.plugin import open_context
from auditkit_tcav.examples import Contrast, gather_pool
from auditkit_tcav.probes import open_probe
from auditkit_tcav.responses import respond
from auditkit_tcav.ridge import Ridge, permutation_test
from auditkit_tcav.vectors import encode_pool
from tcav_speed import LAYERS, MODEL, RANDOM_SETS, SET_SIZE, ZEBRA, lay_out

TRIALS = 400
PERMUTATIONS = 999
LEVEL = 0.05


def encode():
    """Return the random photos' places, and each layer's Gram matrix and gradient products."""
    settings = {"concepts": {"striped": "striped"}, "random": "random", "layers": LAYERS}
    context = open_context(
        {
            "system": {"name": "Calibration"},
            "model": {"hub": MODEL, "classes": {"zebra": ZEBRA}},
            "data": {"test": "test"},
            "methods": {"tcav": settings},
        },
        "tcav",
    )
    pool, probe = gather_pool(context), open_probe(context)
    stores, contrasts = encode_pool(context, probe, pool)
    responses = respond(context, probe, stores, {}, [ZEBRA], None)
    grams = [store.gram() for store in stores.values()]
    return contrasts["striped"].outside, grams, list(responses.projections.values())


def ridge(gram, inside, outside):
    contrast = Contrast(inside, outside)
    return Ridge(gram, contrast.members, contrast.labels)


def t_test(gram, projections, concept, rest):
    def score(inside, outside):
        return np.mean(projections @ ridge(gram, inside, outside).direction() > 0)

    sets = np.array_split(rest, RANDOM_SETS)
    own = [score(concept, other) for other in sets]
    chance = [score(sets[at - 1], other) for at, other in enumerate(sets)]
    return stats.ttest_ind(own, chance).pvalue


def main():
    photos, grams, projections = encode()
    pulls = [layer.mean(axis=0, keepdims=True) for layer in projections]
    rng, ours, usual = np.random.default_rng(0), 0, 0
    for _ in range(TRIALS):
        concept, rest = np.split(rng.permutation(photos), [SET_SIZE])
        ridges = [ridge(gram, concept, rest) for gram in grams]
        ours += permutation_test(ridges, pulls, PERMUTATIONS, rng)[2].min() <= LEVEL
        usual += t_test(grams[1], projections[1], concept, rest) <= LEVEL
    for name, hits in [("permutation test, any layer", ours), (f"t-test, {LAYERS[1]}", usual)]:
        excess = stats.binomtest(int(hits), TRIALS, LEVEL, alternative="greater").pvalue
        print(f"{name}: {hits} of {TRIALS} ({hits / TRIALS:.1%}); above 5%: p = {excess:.2g}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(scratch))
        os.chdir(scratch)
        main()
