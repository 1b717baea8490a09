"""Train with xgboost.spark, aggregate and refine on collected rows, and score a Spark frame.

Needs pyspark, pandas, pyarrow and Java. `.ci/spark` installs the first three and runs this.
"""

import numpy as np
import pandas as pd
from pyspark.ml.functions import array_to_vector
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from sklearn.datasets import make_friedman1
from xgboost.spark import SparkXGBRegressor

import esagg_callbacks as esagg

spark = (
    SparkSession.builder.master("local[2]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.ui.enabled", False)
    .getOrCreate()
)
X, y = make_friedman1(12_000, noise=2, random_state=0)
rows = spark.createDataFrame(pd.DataFrame({"values": X.tolist(), "label": y}))
rows = rows.withColumn("features", array_to_vector("values")).cache()
train, valid, test = rows.randomSplit([0.4, 0.2, 0.4], seed=0)

# No callback and no early stopping: train well past the best round.
fitted = SparkXGBRegressor(n_estimators=200, learning_rate=0.1, num_workers=2).fit(train)


def collect(frame):
    """On large data, take frame.sample(...) first."""
    local = frame.select("values", "label").toPandas()
    return np.stack(local["values"]), local["label"]


model = esagg.aggregate(fitted.get_booster(), *collect(valid))
best_round = esagg.combine([model], weighting="best")
model = esagg.refine(model, collect(train), collect(valid))

native = spark.sparkContext.broadcast(model.to_native())  # the executors need only XGBoost


@F.pandas_udf("double")
def blend(values: pd.Series) -> pd.Series:
    return pd.Series(native.value.inplace_predict(np.stack(values)))


scored = fitted.transform(test).withColumn("blend", blend("values")).drop("features").toPandas()
spark.stop()

X_test = np.stack(scored["values"])
scored["best round"] = best_round.predict(X_test)
errors = scored[["prediction", "best round", "blend"]].sub(scored["label"], axis=0).pow(2).mean()
print("Test MSE", errors.round(3).to_dict())
assert np.allclose(scored["blend"], model.predict(X_test), atol=1e-4)
assert errors["blend"] < errors["best round"] < errors["prediction"]
