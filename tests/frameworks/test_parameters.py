"""Every training parameter and dataset field is kept, harmless or refused, and those kept are."""

import inspect
import json

import catboost
import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from kit import BASE, assert_close, make_data, margins, pairs, parts, train
from sklearn.base import clone

import esagg_callbacks as esagg
from esagg_callbacks.frameworks.catboost import capture as catboost_capture
from esagg_callbacks.frameworks.lightgbm import capture as lightgbm_capture
from esagg_callbacks.model import training
from esagg_callbacks.operations.replay import local_rows
from esagg_callbacks.trees.registry import trees_of
from esagg_callbacks.trees.trainer import Setup

ROUNDS = 6
BAGGED = {"bagging_freq": 1, "bagging_fraction": 0.6}
DART = {"boosting": "dart", "drop_rate": 0.6, "skip_drop": 0.2}
GROUPED = {"min_data_per_group": 5, "max_cat_to_onehot": 2, "cat_smooth": 1}
DROPOUT = {"booster": "dart", "rate_drop": 0.5}
TOP = {"objective": "rank:ndcg", "lambdarank_pair_method": "topk"}

# Runs that change the model, as (kind of data, parameters). Between them they set all that is kept.
KEPT = {
    "lightgbm": [
        ("regression", {"learning_rate": 0.123456789, "max_depth": 3, "num_leaves": 5}),
        ("regression", {"min_data_in_leaf": 30, "min_sum_hessian_in_leaf": 40}),
        ("regression", {"lambda_l1": 2, "lambda_l2": 9, "min_gain_to_split": 4}),
        ("regression", {"max_delta_step": 0.5, "path_smooth": 9, "boost_from_average": False}),
        ("regression", BAGGED | {"seed": 7, "feature_fraction": 0.6}),
        ("regression", BAGGED | {"seed": 7, "bagging_seed": 3, "feature_fraction_seed": 9}),
        ("regression", {"feature_fraction_bynode": 0.5, "extra_trees": True, "extra_seed": 1}),
        ("binary", {"bagging_freq": 2, "pos_bagging_fraction": 0.8, "neg_bagging_fraction": 0.4}),
        ("regression", BAGGED | {"boosting": "rf"}),
        ("regression", DART | {"max_drop": 2, "drop_seed": 1}),
        ("regression", DART | {"uniform_drop": True, "xgboost_dart_mode": True}),
        ("regression", {"data_sample_strategy": "goss", "top_rate": 0.3, "other_rate": 0.3}),
        ("regression", {"monotone_constraints": [-1, 0, 1, 0, 0], "monotone_penalty": 1}),
        ("regression", {"monotone_constraints": [0, 1, 0, 0, 0]}),
        (
            "regression",
            {"monotone_constraints": [0, 1, 1, 0, 0], "monotone_constraints_method": "advanced"},
        ),
        ("regression", {"interaction_constraints": [[0, 1], [2, 3]]}),
        ("regression", {"feature_contri": [0, 1, 1, 0.5, 1]}),
        ("regression", {"cegb_tradeoff": 2, "cegb_penalty_split": 0.01}),
        ("regression", {"cegb_penalty_feature_lazy": [1, 0, 0, 0, 0]}),
        ("regression", {"cegb_penalty_feature_coupled": [900, 0, 0, 0, 0]}),
        ("regression", {"linear_tree": True, "linear_lambda": 3}),
        ("regression", {"max_bin": 9, "min_data_in_bin": 20}),
        ("regression", {"max_bin_by_feature": [3, 4, 5, 6, 7], "feature_pre_filter": False}),
        ("regression", {"bin_construct_sample_cnt": 50, "data_random_seed": 5}),
        ("frame", {"zero_as_missing": True}),
        ("frame", {"use_missing": False}),
        ("frame", GROUPED | {"cat_l2": 1, "max_cat_threshold": 1}),
        ("regression", {"use_quantized_grad": True, "num_grad_quant_bins": 6}),
        (
            "regression",
            {"use_quantized_grad": True, "stochastic_rounding": False}
            | {"quant_train_renew_leaf": True},
        ),
        ("regression", {"objective": "quantile", "alpha": 0.3}),
        ("regression", {"objective": "fair", "fair_c": 3}),
        ("positive", {"reg_sqrt": True}),
        ("count", {"objective": "poisson", "poisson_max_delta_step": 0.2}),
        ("count", {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        ("binary", {"scale_pos_weight": 3, "sigmoid": 2}),
        ("rare", {"objective": "binary", "is_unbalance": True}),
        ("multiclass", {"objective": "multiclassova", "num_class": 3}),
        ("relevance", {"objective": "lambdarank", "label_gain": [0, 1, 9, 10]}),
        ("relevance", {"objective": "lambdarank", "lambdarank_truncation_level": 2}),
        ("relevance", {"objective": "lambdarank", "lambdarank_norm": False}),
        ("relevance", BAGGED | {"objective": "lambdarank", "bagging_by_query": True}),
        ("relevance", {"objective": "rank_xendcg", "objective_seed": 1}),
    ],
    "xgboost": [
        ("regression", {"eta": 0.123456, "max_depth": 2, "base_score": 3}),
        ("regression", {"min_child_weight": 30, "gamma": 3, "max_delta_step": 0.5}),
        ("regression", {"reg_lambda": 9, "reg_alpha": 3, "max_bin": 9}),
        ("regression", {"subsample": 0.6, "seed": 4, "seed_per_iteration": True}),
        ("regression", {"subsample": 0.6, "sampling_method": "gradient_based"}),
        ("regression", {"colsample_bytree": 0.8, "colsample_bylevel": 0.8}),
        ("regression", {"colsample_bynode": 0.5, "num_parallel_tree": 2}),
        ("regression", {"grow_policy": "lossguide", "max_leaves": 5}),
        ("regression", {"tree_method": "exact"}),
        ("regression", {"monotone_constraints": "(-1,0,1,0,0)"}),
        ("regression", {"interaction_constraints": "[[0, 1], [2, 3]]"}),
        ("regression", DROPOUT | {"sample_type": "weighted", "normalize_type": "forest"}),
        ("regression", DROPOUT | {"one_drop": 1, "skip_drop": 0.3}),
        ("frame", {"max_cat_to_onehot": 1, "max_cat_threshold": 1}),
        ("multioutput", {"multi_strategy": "multi_output_tree"}),
        ("binary", {"scale_pos_weight": 3}),
        ("multiclass", {"objective": "multi:softmax", "num_class": 3}),
        ("regression", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}),
        ("regression", {"objective": "reg:expectileerror", "expectile_alpha": 0.8}),
        ("regression", {"objective": "reg:pseudohubererror", "huber_slope": 3}),
        ("count", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        (
            "interval",
            {"objective": "survival:aft", "aft_loss_distribution": "logistic"}
            | {"aft_loss_distribution_scale": 2},
        ),
        ("relevance", TOP | {"lambdarank_num_pair_per_sample": 2, "ndcg_exp_gain": False}),
        ("relevance", TOP | {"lambdarank_normalization": False}),
        ("relevance", TOP | {"lambdarank_score_normalization": False}),
    ],
    "catboost": [
        ("regression", {"learning_rate": 0.123456, "depth": 2, "l2_leaf_reg": 30}),
        ("regression", {"rsm": 0.5, "random_seed": 3, "random_strength": 9}),
        ("regression", {"random_score_type": "Gumbel", "score_function": "L2"}),
        ("regression", {"border_count": 5, "feature_border_type": "Uniform"}),
        ("regression", {"per_float_feature_quantization": ["0:border_count=2"]}),
        ("regression", {"bootstrap_type": "Bayesian", "bagging_temperature": 9}),
        ("regression", {"subsample": 0.3, "mvs_reg": 9, "sampling_frequency": "PerTreeLevel"}),
        ("regression", {"grow_policy": "Lossguide", "max_leaves": 5, "min_data_in_leaf": 30}),
        ("regression", {"boosting_type": "Ordered", "fold_len_multiplier": 1.5, "has_time": True}),
        ("regression", {"boosting_type": "Ordered", "fold_permutation_block": 9}),
        ("regression", {"boosting_type": "Ordered", "approx_on_full_history": True}),
        ("regression", {"boost_from_average": False, "ignored_features": [0]}),
        ("regression", {"monotone_constraints": [-1, 0, 1, 0, 0], "model_shrink_rate": 0}),
        ("regression", {"feature_weights": {0: 0.1, 2: 3}}),
        ("regression", {"first_feature_use_penalties": {0: 90}, "penalties_coefficient": 2}),
        ("regression", {"per_object_feature_penalties": {0: 9}}),
        ("regression", {"model_shrink_rate": 0.2, "model_shrink_mode": "Decreasing"}),
        ("regression", {"langevin": True, "diffusion_temperature": 9}),
        ("regression", {"posterior_sampling": True}),
        ("regression", {"loss_function": "Quantile:alpha=0.3"}),
        ("binary", {"leaf_estimation_method": "Gradient", "leaf_estimation_iterations": 3}),
        ("binary", {"leaf_estimation_backtracking": "No", "leaf_estimation_iterations": 3}),
        ("binary", {"scale_pos_weight": 3}),
        ("binary", {"class_weights": {1: 7, 0: 1}}),
        ("rare", {"loss_function": "Logloss", "auto_class_weights": "Balanced"}),
        ("multiclass", {"class_names": [2, 0, 1], "class_weights": [1, 2, 3]}),
        ("multiclass", {"classes_count": 3, "class_weights": [3, 2, 1]}),
        ("regression", {"loss_function": "Logloss", "target_border": 0.5}),
        ("frame", {"nan_mode": "Max", "one_hot_max_size": 9}),
        ("frame", {"simple_ctr": ["Counter"], "combinations_ctr": ["Borders"]}),
        ("frame", {"max_ctr_complexity": 1, "ctr_target_border_count": 3, "model_size_reg": 9}),
        ("frame", {"per_feature_ctr": ["5:Buckets:Prior=0.5"], "counter_calc_method": "SkipTest"}),
        ("frame", {"ctr_leaf_count_limit": 1, "store_all_simple_ctr": False}),
        ("relevance", {"loss_function": "YetiRank", "sampling_unit": "Group"}),
    ],
}
# Passed on like those above, but they act only on a GPU, on text, or through a file.
ALSO_KEPT = {
    "lightgbm": "forcedsplits_filename forcedbins_filename categorical_feature device_type "
    "gpu_use_dp gpu_platform_id gpu_device_id gpu_device_id_list num_gpu ignore_column",
    "xgboost": "feature_weights missing feature_types enable_categorical callbacks "
    "multi_projection_ratio",
    "catboost": "cat_features text_features embedding_features tokenizers dictionaries "
    "feature_calcers text_processing input_borders ctr_description ctr_history_unit task_type "
    "final_ctr_computation_mode fixed_binary_splits allow_const_label dev_efb_max_buckets "
    "sparse_features_conflict_fraction",
}
# They change how a run is scored, stopped, logged or spread over machines, but not its trees.
HARMLESS = {
    "lightgbm": " ".join(set(lightgbm_capture.HARMLESS) - {"ignore_column"})
    + " task config num_threads deterministic force_col_wise force_row_wise histogram_pool_size "
    "top_k refit_decay_rate input_model output_model saved_feature_importance_type snapshot_freq "
    "is_enable_sparse enable_bundle pre_partition two_round save_binary precise_float_parser "
    "parser_config_file start_iteration_predict num_iteration_predict predict_raw_score "
    "predict_leaf_index predict_contrib predict_disable_shape_check pred_early_stop "
    "pred_early_stop_freq pred_early_stop_margin output_result convert_model_language "
    "convert_model metric_freq is_provide_training_metric eval_at multi_error_top_k "
    "auc_mu_weights local_listen_port time_out",
    "xgboost": "n_estimators early_stopping_rounds eval_metric disable_default_eval_metric "
    "importance_type verbosity validate_parameters n_jobs nthread device gpu_id "
    "fail_on_invalid_gpu_id rng_state debug_synchronize max_cached_hist_node sparse_threshold "
    "refresh_leaf updater updater_seq cache_opt sketch_ratio extmem_single_page num_trees "
    "num_feature "
    "num_target boost_from_average",
    "catboost": " ".join(catboost_capture.HARMLESS)
    + " thread_count silent custom_loss early_stopping_rounds used_ram_limit gpu_ram_part "
    "pinned_memory_size device_config devices gpu_cat_features_storage data_partition metadata "
    "callback dev_score_calc_obj_block_size",
}
REFUSED = {
    "lightgbm": "lambdarank_position_bias_regularization",  # with the positions that it needs
    "xgboost": "lambdarank_unbiased lambdarank_bias_norm process_type",
    "catboost": "",
}
ALIASES = {
    "lightgbm": "",
    "xgboost": "learning_rate lambda alpha min_split_loss random_state",
    "catboost": "max_depth n_estimators num_boost_round num_trees colsample_bylevel random_state "
    "reg_lambda objective eta max_bin min_child_samples num_leaves",
}


def run_of(framework, kind, params, rounds=ROUNDS):
    data = make_data(kind.replace("frame", "regression"), rows=(300, 50, 50), frame=kind == "frame")
    if kind == "frame":
        data.train.X = data.train.X.assign(größe=data.train.X["größe"].where(data.train.y < 1, 0))
    for part in parts(data) if kind == "relevance" else ():
        part.group = [10] * (len(part.y) // 10)
    return data, train(framework, data, params, rounds, callback=None).booster


def xgboost_names():
    def leaves(section):
        for name, value in section.items():
            if isinstance(value, dict):
                yield from leaves(value)
            elif isinstance(value, str) and name != "name":
                yield name

    names = set(xgb.XGBRegressor().get_params())
    for kind, params in KEPT["xgboost"]:
        if is_offered("xgboost", params):
            names |= set(leaves(json.loads(run_of("xgboost", kind, params, 1)[1].save_config())))
    return names


def listed_by(framework):
    if framework == "lightgbm":
        return set(lgb.basic._ConfigAliases._get_all_param_aliases())
    if framework == "xgboost":
        return xgboost_names()
    kinds = catboost.CatBoostClassifier, catboost.CatBoostRegressor, catboost.CatBoostRanker
    return {name for kind in kinds for name in inspect.signature(kind).parameters}


def is_offered(framework, params):
    """The oldest releases lack a few of them, or fail on them."""
    lacking = {
        "lightgbm": ("use_quantized_grad", "bagging_by_query"),
        "xgboost": (
            *("expectile_alpha", "huber_slope", "sampling_method"),
            *("lambdarank_normalization", "lambdarank_score_normalization"),
        ),
        "catboost": ("random_score_type",),
    }[framework]
    release = {"lightgbm": lgb, "xgboost": xgb, "catboost": catboost}[framework].__version__
    return release not in ("4.0.0", "2.0.0", "1.2") or not params.keys() & set(lacking)


def test_every_parameter_is_kept_harmless_or_refused(framework):
    kept = {name for _, params in KEPT[framework] for name in params}
    others = [table[framework].split() for table in (ALSO_KEPT, HARMLESS, REFUSED, ALIASES)]
    classed = [*kept, *(name for names in others for name in names)]
    assert len(classed) == len(set(classed)), "each is in one class"
    assert len(listed := listed_by(framework)) > 50
    assert listed - set(classed) == set()


FIELDS = {
    lgb.Dataset: {
        "kept": "data label weight group init_score feature_name categorical_feature params",
        "harmless": "reference free_raw_data silent",
        "refused": "position",
    },
    xgb.DMatrix: {
        "kept": "data label weight base_margin missing feature_names feature_types group qid "
        "label_lower_bound label_upper_bound feature_weights enable_categorical",
        "harmless": "silent nthread data_split_mode",
    },
    catboost.Pool: {
        "kept": "data label cat_features text_features embedding_features weight group_id baseline "
        "feature_names embedding_features_data column_description",
        # No objective on a CPU reads subgroup_id, and timestamp only orders the rows.
        "harmless": "delimiter has_header ignore_csv_quoting feature_tags thread_count log_cout "
        "log_cerr data_can_be_none subgroup_id timestamp",
        "refused": "group_weight pairs pairs_weight graph",
    },
}


@pytest.mark.parametrize("kind", FIELDS, ids=lambda kind: kind.__name__)
def test_every_field_of_a_dataset_is_kept_harmless_or_refused(kind):
    fields = set(inspect.signature(kind.__init__).parameters) - {"self"}
    assert len(fields) > 9 and fields - set(" ".join(FIELDS[kind].values()).split()) == set()


RUNS = [(framework, *run) for framework, runs in KEPT.items() for run in runs]


@pytest.mark.parametrize(("framework", "kind", "params"), RUNS, ids=str)
def test_the_recipe_and_a_clone_train_what_the_framework_did(framework, kind, params, tmp_path):
    if not is_offered(framework, params):
        pytest.skip("this release lacks the parameter")
    data, booster = run_of(framework, kind, params)
    rows, X = data.train, data.test.X
    expected = margins(booster, X)
    needed = "objective", "num_class", "quantile_alpha", "expectile_alpha"
    aside = {name: value for name, value in params.items() if name in needed}
    if params != aside and "loss_function" not in params:
        assert not np.allclose(margins(run_of(framework, kind, aside)[1], X), expected)

    esagg.AggregatedBooster(booster, [ROUNDS], [1]).save(tmp_path / "model")
    model = esagg.AggregatedBooster.load(tmp_path / "model")
    trees = trees_of(booster).adapted_to(rows.X)
    read = local_rows(trees, esagg.Rows(*pairs(data)[0], group=rows.group)).for_training()
    fresh = training.train(model.recipe, read, ROUNDS, Setup(1))
    fresh = trees.adopting(fresh.scaled(np.ones(fresh.n_rounds)))
    assert_close(margins(fresh.export(), X), expected, 1e-4)

    if kind == "interval" or not hasattr(wrapper := model.to_sklearn(), "__sklearn_tags__"):
        return  # no wrapper takes intervals, and the oldest cannot be cloned
    groups = {"group": rows.group} if rows.group else {}
    if rows.group and framework == "catboost":
        groups = {"group_id": np.arange(len(rows.y)) // 10}
    again = clone(wrapper).fit(rows.X, rows.y, **groups)
    native = again.get_booster() if framework == "xgboost" else getattr(again, "booster_", again)
    found = native.predict(X) if "group_id" in groups else margins(native, X)
    assert_close(found, expected, 1e-4)


def test_columns_that_a_file_leaves_out_stay_out(tmp_path):
    data = make_data()
    np.savetxt(path := tmp_path / "rows.csv", np.c_[data.train.y, data.train.X], delimiter=",")
    params = BASE["lightgbm"] | {"ignore_column": 0}
    final = esagg.refit(lgb.train(params, lgb.Dataset(str(path)), 20), *pairs(data))
    assert final.n_trees > 20 and final.feature_importances_[0] == 0
