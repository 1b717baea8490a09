"""Train each framework on scikit-learn's diabetes and digits sets, and compare test losses."""

import lightgbm as lgb
import xgboost as xgb
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn.datasets import load_diabetes, load_digits
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

import esagg_callbacks as esagg

ROUNDS, RATE, PATIENCE = 1000, 0.1, 50


def with_lightgbm(train, valid, X_test, classes):
    params = {"objective": "multiclass", "num_class": classes} if classes else {}
    params |= {"learning_rate": RATE, "verbose": -1}

    def run(callback):
        sets = [lgb.Dataset(*valid)]
        return lgb.train(params, lgb.Dataset(*train), ROUNDS, sets, callbacks=[callback])

    stopped = run(lgb.early_stopping(PATIENCE, verbose=False))
    run(callback := esagg.LightGBMCallback())
    return stopped.predict(X_test), callback.aggregate(), callback.aggregate(weighting="uniform")


def with_xgboost(train, valid, X_test, classes):
    params = {"objective": "multi:softprob", "num_class": classes} if classes else {}
    params |= {"eta": RATE}

    def run(callback):
        options = {"evals": [(xgb.DMatrix(*valid), "valid")], "verbose_eval": False}
        return xgb.train(params, xgb.DMatrix(*train), ROUNDS, callbacks=[callback], **options)

    stopped = run(xgb.callback.EarlyStopping(rounds=PATIENCE, save_best=True))
    run(callback := esagg.XGBoostCallback())
    predictions = stopped.inplace_predict(X_test)
    return predictions, callback.aggregate(), callback.aggregate(weighting="uniform")


def with_catboost(train, valid, X_test, classes):
    def run(**options):
        kind = CatBoostClassifier if classes else CatBoostRegressor
        model = kind(ROUNDS, RATE, depth=4, verbose=False, allow_writing_files=False)
        return model.fit(*train, eval_set=valid, **options)

    stopped = run(early_stopping_rounds=PATIENCE)
    callback = esagg.CatBoostCallback(valid)
    booster = run(use_best_model=False, callbacks=[callback])
    predictions = stopped.predict_proba(X_test) if classes else stopped.predict(X_test)
    return (
        predictions,
        callback.aggregate(booster),
        callback.aggregate(booster, weighting="uniform"),
    )


def main():
    print(f"{'test loss':30}{'aggregate':>12}{'early stopping':>16}{'uniform':>12}")
    for name, load, classes in (
        ("diabetes, MSE", load_diabetes, 0),
        ("digits, log loss", load_digits, 10),
    ):
        X, X_rest, y, y_rest = train_test_split(
            *load(return_X_y=True), test_size=0.4, random_state=0
        )
        X_valid, X_test, y_valid, y_test = train_test_split(
            X_rest, y_rest, test_size=0.5, random_state=0
        )
        loss = log_loss if classes else mean_squared_error
        for run in (with_lightgbm, with_xgboost, with_catboost):
            stopped, aggregate, uniform = run((X, y), (X_valid, y_valid), X_test, classes)
            ours, theirs, mean = (
                loss(y_test, p)
                for p in (aggregate.predict(X_test), stopped, uniform.predict(X_test))
            )
            label = f"{name}, {run.__name__.removeprefix('with_')}"
            print(f"{label:30}{ours:12.5g}{theirs:16.5g}{mean:12.5g}")


if __name__ == "__main__":
    main()
