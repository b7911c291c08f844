"""Tree ensembles, linear models and feature transforms, on 10,000 rows."""

import numpy as np

from bench.operators.case import Case, Cases, indices, normal

ROWS, FEATURES = 10_000, 32
ML = "ai.onnx.ml."


def forest(trees: int, depth: int, targets: int, leaf: str) -> dict[str, list[object]]:
    """Return the attributes of uneven random trees, whose leaves' names start with leaf."""
    rng = np.random.default_rng(0)
    nodes, leaves = [], []
    for tree in range(trees):
        depths = [0]
        for node, level in enumerate(depths):
            if level < depth and (level < 3 or rng.random() < 0.8):
                split = int(rng.integers(FEATURES)), rng.normal(0, 0.5), "BRANCH_LEQ"
                nodes.append((tree, node, *split, len(depths), len(depths) + 1))
                depths += [level + 1] * 2
            else:
                nodes.append((tree, node, 0, 0.0, "LEAF", 0, 0))
                leaves += [(tree, node, k, rng.random() / trees) for k in range(targets)]
    names = ["treeids", "nodeids", "featureids", "values", "modes", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in names]
    names += [f"{leaf}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


def floats(count: int) -> list[float]:
    """Return an attribute of random numbers."""
    return [float(x) for x in np.random.default_rng(count).normal(0, 0.3, count)]


def cases() -> Cases:
    """Yield the family."""
    x, labels = normal(ROWS, FEATURES), list(range(3))
    boosted = Case(ML + "TreeEnsembleRegressor", x, n_targets=1)
    boosted.attributes |= forest(300, 6, 1, "target")
    yield boosted
    deep = Case(ML + "TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=labels)
    deep.attributes |= forest(100, 12, 3, "class")
    yield deep
    for case in (boosted, deep):
        single = Case(f"{case.name} of one row", normal(1, FEATURES), outputs=case.outputs)
        single.attributes = case.attributes
        yield single
    lone = Case(ML + "TreeEnsembleRegressor of one tree", x, n_targets=1)
    lone.attributes |= forest(1, 14, 1, "target")
    yield lone
    yield Case(ML + "LinearRegressor", x, coefficients=floats(FEATURES), intercepts=[0.5])
    yield Case(
        ML + "LinearClassifier",
        x,
        outputs=2,
        coefficients=floats(3 * FEATURES),
        intercepts=floats(3),
        classlabels_ints=labels,
        post_transform="SOFTMAX",
    )
    yield Case(
        ML + "SVMRegressor",
        x,
        kernel_type="RBF",
        kernel_params=[0.03, 0.0, 3.0],
        n_supports=200,
        support_vectors=floats(200 * FEATURES),
        coefficients=floats(200),
        rho=[0.1],
    )
    yield Case(
        ML + "SVMRegressor polynomial",
        x,
        kernel_type="POLY",
        kernel_params=[0.03, 0.5, 3.0],
        n_supports=200,
        support_vectors=floats(200 * FEATURES),
        coefficients=floats(200),
        rho=[0.1],
    )
    yield Case(
        ML + "SVMClassifier",
        x,
        outputs=2,
        kernel_type="RBF",
        kernel_params=[0.03, 0.0, 3.0],
        vectors_per_class=[60] * 3,
        support_vectors=floats(180 * FEATURES),
        coefficients=floats(360),
        rho=floats(3),
        classlabels_ints=labels,
    )
    yield Case(ML + "Scaler", x, offset=floats(FEATURES), scale=floats(FEATURES))
    yield Case(ML + "Normalizer", x, norm="L2")
    yield Case(
        ML + "Imputer", x, imputed_value_floats=floats(FEATURES), replaced_value_float=np.nan
    )
    yield Case(ML + "Binarizer", x)
    yield Case(ML + "ArrayFeatureExtractor", x, [0, 3, 4, 9, 20])
    yield Case(ML + "OneHotEncoder", indices(30, ROWS, 1), cats_int64s=list(range(30)))
    codes = list(range(100))
    yield Case(
        ML + "LabelEncoder", indices(100, ROWS), keys_int64s=codes, values_int64s=codes[::-1]
    )
