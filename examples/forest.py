"""Pruning a forest on scikit-learn's digits. Needs ".[forest]"."""

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from confgen.tasks.forest import PrunedForestClassifier

x_train, x, y_train, y = train_test_split(
    *load_digits(return_X_y=True), train_size=900, random_state=0
)
x_calibrate, x_test, y_calibrate, y_test = train_test_split(x, y, train_size=100, random_state=0)

forest = RandomForestClassifier(100, random_state=0).fit(x_train, y_train)
pruned = PrunedForestClassifier(forest, k=30, gamma=0.9).fit(x_calibrate, y_calibrate)
trees = pruned.select_trees(x_test).sum(axis=1)
print(pruned.policy_.promise, trees.mean(), pruned.score(x_test, y_test))
