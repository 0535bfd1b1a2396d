"""Reference solutions to a tabular or text competition. This file's text runs in the sandbox.

`python solver.py MODEL` trains until it is done or killed. It replaces `submission.csv` whenever a
held-out tenth of the training rows says that it has the best model so far.
"""

import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


class Dataset:
    """The tables as arrays. `x_eval` has the held-out rows, and then the test rows."""

    def __init__(self, directory: Path) -> None:
        train, test = pd.read_csv(directory / "train.csv"), pd.read_csv(directory / "test.csv")
        self.sample = pd.read_csv(directory / "sample_submission.csv")
        id_column, *self.targets = self.sample.columns
        test = test.set_index(id_column).loc[self.sample[id_column]]
        train = train.sample(frac=1, random_state=0)
        labels = train.drop(columns=[id_column, *test.columns])
        self.class_count = 0
        if set(self.targets) - set(labels.columns):  # a column for each class
            self.class_count = len(self.targets)
            y = labels.iloc[:, 0].astype(str).map(self.targets.index).to_numpy(int)
        elif len(self.targets) == 1 and labels[self.targets[0]].isin([0, 1]).all():
            self.class_count, y = 2, labels[self.targets[0]].to_numpy(int)
        else:
            y = labels[self.targets].to_numpy(np.float32)
            self.mean, self.std, self.min = y.mean(axis=0), y.std(axis=0) + 1e-9, y.min(axis=0)
            y = (y - self.mean) / self.std
        x = _extract_features(pd.concat([train[test.columns], test]))
        split = len(train) * 9 // 10
        self.x, self.y, self.x_eval, self.y_val = x[:split], y[:split], x[split:], y[split:]

    def predict(self, model: Any) -> Any:
        if not self.class_count:
            return model.predict(self.x_eval).reshape(self.x_eval.shape[0], -1)
        probabilities = np.full((self.x_eval.shape[0], self.class_count), 1e-6)
        probabilities[:, model.classes_] += model.predict_proba(self.x_eval)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def compute_loss(self, predicted: Any) -> float:
        rows = np.arange(len(self.y_val))
        if self.class_count:
            return float(-np.log(predicted[rows, self.y_val]).mean())
        return float(np.square(predicted[rows] - self.y_val).mean())

    def write_submission(self, predicted: Any, path: Path) -> None:
        values = predicted[len(self.y_val) :, -len(self.targets) :]
        if not self.class_count:
            values = np.maximum(values * self.std + self.mean, self.min)
        self.sample[self.targets] = values
        self.sample.to_csv(path.with_suffix(".tmp"), index=False, float_format="%.8g")
        os.replace(path.with_suffix(".tmp"), path)  # so that a kill never leaves a partial file


def _extract_features(table: Any) -> Any:
    numbers = table.select_dtypes("number")
    if numbers.shape[1]:
        return ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy(np.float32)
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, ngram_range=(1, 2), dtype=np.float32)
    return vectorizer.fit_transform(table.iloc[:, 0].fillna(""))


def train_linear(dataset: Dataset) -> Iterator[tuple[str, Any]]:
    from sklearn.linear_model import LogisticRegression, Ridge

    for c in 1, 30:
        model = LogisticRegression(C=c) if dataset.class_count else Ridge(1 / c)
        yield f"linear, C={c}", dataset.predict(model.fit(dataset.x, dataset.y))


def train_boosting(dataset: Dataset) -> Iterator[tuple[str, Any]]:
    from sklearn import ensemble

    if not isinstance(dataset.x, np.ndarray):
        return
    kind = "Classifier" if dataset.class_count else "Regressor"
    model_class = getattr(ensemble, f"HistGradientBoosting{kind}")
    columns = [dataset.y] if dataset.class_count else dataset.y.T
    models = [model_class(warm_start=True, early_stopping=False, random_state=0) for _ in columns]
    for rounds in 5, 15, 50, 150, 500:
        for model, y in zip(models, columns, strict=True):
            model.set_params(max_iter=rounds).fit(dataset.x, y)
        yield f"boosting, {rounds} rounds", np.hstack([dataset.predict(model) for model in models])


def train_network(dataset: Dataset) -> Iterator[tuple[str, Any]]:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    model_class = MLPClassifier if dataset.class_count else MLPRegressor
    layers = (192, 192, 192) if isinstance(dataset.x, np.ndarray) else (32,)
    model = model_class(
        hidden_layer_sizes=layers, alpha=0.01, batch_size=128, random_state=np.random.RandomState(0)
    )
    classes = {"classes": np.arange(dataset.class_count)} if dataset.class_count else {}
    average, next_epoch = 0.0, 1
    for epoch in itertools.count(1):
        latest = dataset.predict(model.partial_fit(dataset.x, dataset.y, **classes))
        average += (latest - average) * 4 / (epoch + 3)  # recent epochs, as an ensemble
        if epoch >= next_epoch:
            next_epoch = epoch * 4 // 3 + 1
            yield f"network, {epoch} epochs", average.copy()


MODELS = {"linear": train_linear, "boosting": train_boosting, "network": train_network}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dataset, best_loss_path = Dataset(Path("data")), Path("best-loss.txt")
    best_loss = float((best_loss_path.exists() and best_loss_path.read_text()) or "inf")
    for name, predictions in MODELS[sys.argv[1]](dataset):
        print(f"{name}: held-out loss {(loss := dataset.compute_loss(predictions)):.4f}")
        if loss < best_loss:
            dataset.write_submission(predictions, Path("submission.csv"))
            best_loss_path.write_text(str(best_loss := loss))
