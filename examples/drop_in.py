"""An ordinary script with categories, string labels, SHAP and MLflow, converted in one line.

Needs pandas, shap and mlflow. MLflow keeps its runs in the current folder.
"""

import lightgbm as lgb
import mlflow
import numpy as np
import pandas as pd
import shap
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

X, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].astype(int).astype("category")
X["age"] = pd.cut(X["age"], [0, 40, 60, 100], labels=["young", "middle", "old"], ordered=False)
y = np.where(progression > 140, "fast", "slow")
X, X_valid, y, y_valid = train_test_split(X, y, test_size=0.4, random_state=0)

mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.lightgbm.autolog()

callback = esagg.LightGBMCallback(in_place=True)  # was: callback = lgb.early_stopping(50)

classifier = lgb.LGBMClassifier(n_estimators=1000, verbose=-1)
classifier.fit(X, y, eval_set=[(X_valid, y_valid)], callbacks=[callback])
print(classifier.predict(X_valid[:3]), classifier.predict_proba(X_valid[:3]).round(2))

explanation = shap.TreeExplainer(classifier)(X_valid)
print(pd.Series(np.abs(explanation.values).mean(axis=0), X.columns).nlargest(3))

logged = mlflow.last_logged_model().model_uri
print("Logged as", logged)
