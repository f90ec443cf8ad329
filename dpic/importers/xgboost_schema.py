"""The versions and fields of XGBoost's model schema that dpic has been written for."""

from typing import Any

from dpic.importers.model import check_known, too_new, unsupported

NEWEST = (3, 5)  # a release can predict in a new way and save the same fields, as 3.4 does for quantiles

# The fields of each object, by the name of the field that holds it. `attributes` are the user's own.
_FIELDS = {
    "model file": {"learner", "version"},
    "learner": {
        *("attributes", "feature_names", "feature_types"),
        *("gradient_booster", "learner_model_param", "objective"),
    },
    "learner_model_param": {"base_score", "boost_from_average", "num_class", "num_feature", "num_target"},
    "gradient_booster": {"name", "model", "gbtree", "weight_drop"},
    "gbtree": {"name", "model"},
    "model": {"cats", "gbtree_model_param", "iteration_indptr", "tree_info", "trees", "weight_drop"},
    "gbtree_model_param": {"num_parallel_tree", "num_trees", "size_leaf_vector"},
    "cats": {"enc", "feature_segments", "sorted_idx"},
    "enc": {"offsets", "type", "values", "utf8_bytes"},
    "trees": {
        *("id", "tree_param", "left_children", "right_children", "parents", "default_left", "split_type"),
        *("split_conditions", "split_indices", "base_weights", "leaf_weights", "loss_changes", "sum_hessian"),
        *("categories", "categories_nodes", "categories_segments", "categories_sizes", "leaf_child_counts"),
    },
    "tree_param": {"num_deleted", "num_feature", "num_nodes", "size_leaf_vector"},
    "objective": {
        *("name", "reg_loss_param", "softmax_multiclass_param", "pseudo_huber_param"),
        *("quantile_loss_param", "expectile_loss_param"),
    },
    "reg_loss_param": {"scale_pos_weight"},
    "softmax_multiclass_param": {"num_class"},
    "pseudo_huber_param": {"huber_slope"},
    "quantile_loss_param": {"quantile_alpha"},
    "expectile_loss_param": {"expectile_alpha"},
}


def check_schema(data: dict[str, Any]) -> None:
    """Refuse a booster, version or field that dpic does not know."""
    booster = data["learner"]["gradient_booster"]["name"]
    if booster not in ("gbtree", "dart"):
        raise unsupported(f"XGBoost's booster {booster!r}")
    if version(data) > NEWEST:
        raise too_new("XGBoost", version(data), NEWEST)
    pending = [("model file", data)]
    while pending:
        name, fields = pending.pop()
        check_known(fields, _FIELDS[name], f"in XGBoost's {name}, the field")
        for key in filter(_FIELDS.__contains__, fields):
            pending += ((key, item) for item in (fields[key] if key in ("trees", "enc") else [fields[key]]))


def version(data: dict[str, Any]) -> tuple[int, ...]:
    """The release that saved a model, without its patch number."""
    return tuple(map(int, data["version"][:2]))
