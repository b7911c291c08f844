"""scikit-learn pipelines through skl2onnx. Each gives labels, and probabilities through ZipMap."""

from pathlib import Path
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from models.zoo.folder import Array, Cases

SEED = 0


def forest(path: Path) -> Cases:
    """Fit a random forest to the ten digits."""
    features, labels = datasets.load_digits(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(random_state=SEED))
    return _fit_and_export(pipeline, features, labels, path)


def boosting(path: Path) -> Cases:
    """Fit gradient boosting to two classes of tumour, with some measurements missing."""
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    features[np.random.default_rng(SEED).random(features.shape) < 0.05] = np.nan
    pipeline = make_pipeline(SimpleImputer(), GradientBoostingClassifier(random_state=SEED))
    return _fit_and_export(pipeline, features, labels, path)


def logistic(path: Path) -> Cases:
    """Fit logistic regression to the irises, with the species' names as labels."""
    iris = datasets.load_iris()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    return _fit_and_export(pipeline, iris.data, iris.target_names[iris.target], path)


def _fit_and_export(pipeline: Any, features: Array, labels: Array, path: Path) -> Cases:
    train, held_out, train_labels, _ = train_test_split(
        features.astype(np.float32), labels, random_state=SEED
    )
    pipeline.fit(train, train_labels)
    path.write_bytes(to_onnx(pipeline, train[:1]).SerializeToString())
    return Cases([{"X": rows} for rows in (held_out[:1], held_out[1:8], held_out)])
