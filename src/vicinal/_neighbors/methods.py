"""The search methods, and the weights by which `auto` chooses among them."""

METHODS = ("naive", "cell_list")
NAIVE, CELL_LIST = range(len(METHODS))
AUTO = -1

# A method's cost is a weighted sum of how many of these it handles. Weights are in nanoseconds.
TERM_NAMES = ("system", "atom", "run", "site", "candidate", "pair")
TERMS = len(TERM_NAMES)
WEIGHTS = {
    "naive": (600.0, 20.0, 10.0, 0.4, 0.2, 1.5),
    "cell_list": (900.0, 45.0, 20.0, 0.4, 0.2, 1.5),
}
