"""Early stopping, then the one-argument swap, refine and refit, on scikit-learn's digits."""

import lightgbm as lgb
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
X, X_valid, y, y_valid = train_test_split(X, y, random_state=0)
train, valid = (X, y), (X_valid, y_valid)


def fit(callback):
    params = {"objective": "multiclass", "num_class": 10, "verbose": -1}
    params |= {"num_leaves": 8, "learning_rate": 0.3}
    return lgb.train(params, lgb.Dataset(*train), 1000, [lgb.Dataset(*valid)], callbacks=[callback])


callback = esagg.LightGBMCallback(in_place=True)
models = {
    "early stopping": fit(lgb.early_stopping(50, verbose=False)),
    "in_place=True": fit(callback),
    "refine": esagg.refine(callback.aggregate(), train, valid),
    "refit": esagg.refit(callback.aggregate(), train, valid),
}
for name, model in models.items():
    print(f"{name:15} test log loss {log_loss(y_test, model.predict(X_test)):.4f}")
