"""Write this release's model and recording files, and marked native models, into a new zip.

python tests/saved/write_files.py tests/saved/files-FORMAT-LIBRARIES.zip
"""

import json
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

import catboost
import lightgbm as lgb
import xgboost as xgb
from write_pickles import CATBOOST, FEATURES, LIBRARIES, LIGHTGBM, TEST, TRAIN, VALID, XGBOOST, Y

import esagg_callbacks as esagg


def models():
    X, y = FEATURES["plain"], (Y > 4.5).astype(int)
    train, valid = (X[TRAIN], y[TRAIN]), (X[VALID], y[VALID])
    for name, wrapper in {
        "lightgbm": lgb.LGBMClassifier(n_estimators=12, class_weight={0: 1, 1: 3}, **LIGHTGBM),
        "xgboost": xgb.XGBClassifier(**XGBOOST, missing=-1, enable_categorical=True),
        "catboost": catboost.CatBoostClassifier(**CATBOOST, cat_features=["city"]),
    }.items():
        model = esagg.aggregate(wrapper.fit(*train), *valid)
        yield f"{name}-aggregate", model
        yield f"{name}-refined", esagg.refine(model, train, valid)
        yield f"{name}-refitted", esagg.refit(model, train, valid)
        yield f"{name}-student", model.distill(X, max_rounds=3)


def write(path):
    X, expected = FEATURES["plain"], {}
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        with tempfile.TemporaryDirectory() as folder:
            for name, model in models():
                model.save(Path(folder, f"{name}.esagg"))
                expected[name] = model.predict(X[TEST]).tolist()
                if name == "lightgbm-aggregate":
                    model.recording.save(Path(folder, "recording.esagg"))
                    losses = model.recording.losses.tolist()
            sets = [lgb.Dataset(X[part], Y[part]) for part in (TRAIN, VALID)]
            callbacks = [esagg.LightGBMCallback(in_place=True, weighting="uniform")]
            booster = lgb.train(LIGHTGBM, sets[0], 12, sets[1:], callbacks=callbacks)
            booster.save_model(Path(folder, "in-place.txt"))
            for file in sorted(Path(folder).iterdir()):
                archive.write(file, file.name)
        written = {"libraries": {name: version(name) for name in LIBRARIES}, "models": expected}
        archive.writestr("expected.json", json.dumps(written | {"losses": losses}))


if __name__ == "__main__":
    write(sys.argv[1])
