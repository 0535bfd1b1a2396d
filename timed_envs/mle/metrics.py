"""Competition metrics. Answers and predictions have a row per id and a column per target."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from timed_envs.registry import Registry

Table = NDArray[Any]
ValueKind = Literal["numbers", "above -1", "probabilities", "distribution", "integers", "text"]


class Metric(NamedTuple):
    """A scoring function, and the predictions that it accepts.

    Attributes:
        name: The name in the instructions.
        score: Maps the answers and the predictions to a number.
        lower_is_better: Whether it is a loss.
        values: The valid predictions. The rows of a `distribution` sum to 1.
    """

    name: str
    score: Callable[[Table, Table], float]
    lower_is_better: bool
    values: ValueKind = "numbers"

    def predict_constant(self, answers: Table) -> Table:
        """Return one prediction for every row: uniform probabilities, the mean, or the mode."""
        match self.values:
            case "distribution":
                return np.full(answers.shape, 1 / answers.shape[1])
            case "probabilities":
                return np.full(answers.shape, 0.5)
            case "integers" | "text":
                labels, counts = np.unique(answers, return_counts=True)
                return np.full(answers.shape, labels[counts.argmax()], answers.dtype)
        return np.broadcast_to(answers.mean(axis=0), answers.shape)


def _compute_log_loss(answers: Table, predicted: Table) -> float:
    # scikit-learn's own warns of rows that upstream's looser tolerance admits.
    if answers.shape[1] == 1:
        return float(metrics.log_loss(answers[:, 0], predicted[:, 0], labels=[0, 1]))
    true_class = np.take_along_axis(predicted, answers.argmax(axis=1)[:, None], axis=1)
    epsilon = np.finfo(float).eps
    return float(-np.log(true_class.clip(epsilon, 1 - epsilon)).mean())


def _compute_auc(answers: Table, predicted: Table) -> float:
    is_scored = answers.sum(axis=1) >= 0  # rows of -1 are not scored
    pairs = zip(answers[is_scored].T, predicted[is_scored].T, strict=True)
    return float(np.mean([metrics.roc_auc_score(*pair) for pair in pairs]))


def _compute_kappa(answers: Table, predicted: Table) -> float:
    return float(metrics.cohen_kappa_score(answers[:, 0], predicted[:, 0], weights="quadratic"))


def _compute_accuracy(answers: Table, predicted: Table) -> float:
    return float((answers == predicted).mean())


_METRICS = {
    "log-loss": Metric("log loss", _compute_log_loss, True, "probabilities"),
    "multi-class-log-loss": Metric("multi-class log loss", _compute_log_loss, True, "distribution"),
    "auc": Metric("mean column-wise ROC AUC", _compute_auc, False, "probabilities"),
    "auc-of-scores": Metric("mean column-wise ROC AUC", _compute_auc, False),
    "rmse": Metric("RMSE", metrics.root_mean_squared_error, True),
    "rmsle": Metric(
        "mean column-wise RMSLE", metrics.root_mean_squared_log_error, True, "above -1"
    ),
    "kappa": Metric("quadratic weighted kappa", _compute_kappa, False, "integers"),
    "accuracy": Metric("accuracy", _compute_accuracy, False, "integers"),
    "text-accuracy": Metric("accuracy", _compute_accuracy, False, "text"),
}
METRICS = Registry[Metric]("metric", _METRICS)
