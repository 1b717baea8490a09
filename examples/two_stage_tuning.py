"""Search with Optuna, then combine the best trials instead of keeping one."""

import lightgbm as lgb
import optuna
from sklearn.datasets import make_friedman1
from sklearn.metrics import mean_squared_error

import esagg_callbacks as esagg

X, y = make_friedman1(4000, noise=2, random_state=0)
models = {}


def objective(trial):
    params = {
        "num_leaves": trial.suggest_int("num_leaves", 4, 64, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1),
        "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        "learning_rate": 0.2,
        "verbose": -1,
    }
    callback = esagg.LightGBMCallback()
    train, valid = lgb.Dataset(X[:2000], y[:2000]), lgb.Dataset(X[2000:3000], y[2000:3000])
    lgb.train(params, train, 2000, [valid], callbacks=[callback])
    model = models[trial.number] = callback.aggregate()
    return model.recording.loss_of(model.weights)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=12)

best = [models[trial.number] for trial in sorted(study.trials, key=lambda trial: trial.value)[:5]]
for name, model in (("Best trial", best[0]), ("Five best combined", esagg.combine(best))):
    loss = mean_squared_error(y[3000:], model.predict(X[3000:]))
    print(f"{name}: test MSE {loss:.3f} with {model.n_trees} trees")
