"""Keep a small model of each kind from this release, with its predictions, for later releases to match.

Run it once for each release: python tests/pitfalls/releases/keep.py
"""

import json
from pathlib import Path

import weald

penguins = weald.read("example:penguins")
models = {
    "tree": weald.tree(penguins, "species"),
    "forest": weald.forest(penguins, "body_mass_g", n_estimators=3, max_leaf_nodes=8),
    "adaboost": weald.adaboost(penguins, "sex", n_estimators=5),
    "boost": weald.boost(penguins, "species", n_estimators=3, max_leaf_nodes=4),
    "glm": weald.glm(penguins, "body_mass_g", missing="impute"),
}
folder = Path(__file__).parent / weald.__version__
folder.mkdir(exist_ok=True)
for kind, model in models.items():
    model.save(folder / f"{kind}.weald")
    (folder / f"{kind}.json").write_text(json.dumps(model.predict_raw(penguins[::20]).tolist()) + "\n")
