"""Pruning a random forest: for each input, a few trees of which K are right."""

from typing import Any, Self

import numpy as np

from confgen.core.calibration import calibrate
from confgen.core.data import Array, Samples
from confgen.core.rules import Top
from confgen.errors import Error, check_choice, needing

with needing("forest"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.validation import check_is_fitted, column_or_1d


class PrunedForestClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Picks trees of a fitted forest, so that at least `k` are right with probability `gamma`.

    `fit` only calibrates, and must be given examples that the forest has never seen. Wrap the
    forest in scikit-learn's `FrozenEstimator` if this classifier will be cloned. `scorer` is as
    for `forest_samples`.
    """

    def __init__(
        self, estimator: Any, k: int = 30, gamma: float = 0.9, scorer: str = "agreement"
    ) -> None:
        self.estimator, self.k, self.gamma, self.scorer = estimator, k, gamma, scorer

    def fit(self, X: Any, y: Any) -> Self:  # noqa: N803
        samples = forest_samples(self.estimator, X, y, self.scorer)
        self.policy_ = calibrate(samples, self.gamma, select=Top(), require=f"at-least:{self.k}")
        self.classes_, self.n_features_in_ = self.estimator.classes_, self.estimator.n_features_in_
        self.scorer_ = self.scorer
        return self

    def select_trees(self, X: Any) -> Array:  # noqa: N803
        """A mask of the picked trees, with one row an input."""
        return self._votes(X)[0]

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """Each class's share of the picked trees' votes."""
        picked, votes = self._votes(X)
        counts = np.stack(
            [(picked & (votes == at)).sum(axis=1) for at in range(len(self.classes_))], 1
        )
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:  # noqa: N803
        shares = self.predict_proba(X)
        return np.asarray(self.classes_[shares.argmax(axis=1)])

    def _votes(self, inputs: Any) -> tuple[Array, Array]:
        check_is_fitted(self)
        scores, votes = _scored(self.estimator, inputs, self.scorer_)
        return self.policy_.apply(Samples(scores)).picked.reshape(scores.shape), votes


def forest_samples(forest: Any, inputs: Any, classes: Any, scorer: str = "leaf") -> Samples:
    """One item for each tree.

    "leaf" scores it by the weight of the training samples in the leaf reached, and "agreement" by
    its rank when the trees are ordered by the votes for their class.
    """
    scores, votes = _scored(forest, inputs, scorer)
    truth = column_or_1d(classes)
    if len(truth) != len(votes):
        raise Error(f"There are {len(truth)} classes for {len(votes)} inputs.")
    return Samples(scores, forest.classes_[votes] == truth[:, None])


def _scored(forest: Any, inputs: Any, scorer: str) -> tuple[Array, Array]:
    check_choice("scorer", scorer, ["agreement", "leaf"])
    weights, votes = _leaves(forest, inputs)
    if scorer == "leaf":
        return weights, votes
    counts = np.stack([(votes == at).sum(axis=1) for at in range(len(forest.classes_))], 1)
    order = np.lexsort((votes, -np.take_along_axis(counts, votes, 1)))
    # Ranks, since `top` adds scores up: shares would give the surest inputs the fewest trees.
    return votes.shape[1] - order.argsort(axis=1), votes


def _leaves(forest: Any, inputs: Any) -> tuple[Array, Array]:
    """By input and tree: the leaf's weight, and its class as a place in `classes_`."""
    check_is_fitted(forest)
    if not hasattr(forest, "classes_") or getattr(forest, "n_outputs_", None) != 1:
        raise Error("Expected a fitted forest classifier with one output.")
    reached = list(
        zip((tree.tree_ for tree in forest.estimators_), forest.apply(inputs).T, strict=True)
    )
    weights = [tree.weighted_n_node_samples[leaves] for tree, leaves in reached]
    votes = [tree.value[leaves, 0].argmax(axis=1) for tree, leaves in reached]
    return np.column_stack(weights), np.column_stack(votes)
