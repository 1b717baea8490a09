"""Leak-free out-of-fold predictions, and a final model.

The inner folds give the weights. No row of an outer fold reaches the model that predicts it.
"""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import esagg_callbacks as esagg

X, y = load_breast_cancer(return_X_y=True)
estimator = esagg.AggregatedClassifier(cv=3, random_state=0)

outer = StratifiedKFold(4, shuffle=True, random_state=0)
out_of_fold = cross_val_predict(estimator, X, y, cv=outer, method="predict_proba")
print(f"Out-of-fold log loss: {log_loss(y, out_of_fold):.4f}")
print("Final model:", estimator.fit(X, y).booster_)
