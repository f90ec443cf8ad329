"""Run in the peers' own environment: write what each peer makes of the models in the folders named."""

import pickle
import sys
from pathlib import Path

import emlearn
import lleaves
import m2cgen
import tl2cgen
import treelite
from sklearn.ensemble import RandomForestClassifier


def export(folder: Path) -> None:
    model = pickle.loads((folder / "model.pkl").read_bytes())
    (folder / "m2cgen.c").write_text(m2cgen.export_to_c(model))
    (folder / "m2cgen.py.txt").write_text(m2cgen.export_to_python(model))
    if hasattr(model, "booster_"):
        model.booster_.save_model(folder / "model.txt")
        compiled = lleaves.Model(model_file=str(folder / "model.txt"))
        compiled.compile(cache=str(folder / "lleaves.o"), raw_score=True, fcodemodel="small")
        imported = treelite.frontend.from_lightgbm(model.booster_)
    else:
        inline = emlearn.convert(model, method="inline", dtype="float")
        (folder / "emlearn.c").write_text(inline.save(name="emlearn", include_proba=False))
        forest = RandomForestClassifier(1)  # treelite takes no lone tree
        vars(forest).update(vars(model), estimators_=[model], estimator=forest.estimator)
        imported = treelite.sklearn.import_model(forest)
    tl2cgen.generate_c_code(imported, folder / "tl2cgen", {})


if __name__ == "__main__":
    sys.setrecursionlimit(100_000)
    for name in sys.argv[1:]:
        export(Path(name))
