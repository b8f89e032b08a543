"""Systems, their units, and the checks of them."""
