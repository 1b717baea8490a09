"""From training to model.txt, which LightGBM alone serves, and model.onnx.

Needs onnxmltools and onnxruntime.
"""

from pathlib import Path

import lightgbm as lgb
import numpy as np
import onnxruntime
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

X, y = load_breast_cancer(return_X_y=True)
X, X_valid, y, y_valid = train_test_split(X.astype(np.float32), y, test_size=0.4, random_state=0)

callback = esagg.LightGBMCallback()
params = {"objective": "binary", "verbose": -1}
lgb.train(params, lgb.Dataset(X, y), 1000, [lgb.Dataset(X_valid, y_valid)], callbacks=[callback])
model = callback.aggregate(max_rounds=200)
print(model)

native = model.to_native()
native.save_model("model.txt")
inputs = [("X", FloatTensorType([None, X.shape[1]]))]
converted = convert_lightgbm(native, initial_types=inputs, zipmap=False)
Path("model.onnx").write_bytes(converted.SerializeToString())

# Serving needs nothing from esagg_callbacks.
served = {
    "model.txt": lgb.Booster(model_file="model.txt").predict(X_valid),
    "model.onnx": onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"X": X_valid})[
        0
    ][:, 1],
}
for name, p in served.items():
    gap = np.abs(p - model.predict(X_valid)).max()
    print(f"{name}: differs from the aggregate by at most {gap:.1e}")
