"""Print the report on one run on scikit-learn's digits, and draw it into report.png."""

import lightgbm as lgb
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

X, y = load_digits(return_X_y=True)
X, X_rest, y, y_rest = train_test_split(X, y, test_size=0.6, random_state=0)
X_valid, X_test, y_valid, y_test = train_test_split(X_rest, y_rest, test_size=0.5, random_state=0)

callback = esagg.LightGBMCallback(X_test=X_test)
params = {"objective": "multiclass", "num_class": 10, "verbose": -1}
lgb.train(params, lgb.Dataset(X, y), 2000, [lgb.Dataset(X_valid, y_valid)], callbacks=[callback])

report = callback.aggregate().report(y_test)
print(report, report.eta_sweep(), sep="\n\n")
report.plot()[0, 0].figure.savefig("report.png", dpi=90)
