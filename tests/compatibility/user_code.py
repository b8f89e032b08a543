"""What a user would define. Stored files name these, and exported programs hash their bytecode.

So never move or edit one; add another.
"""

import vicinal


@vicinal.pair_function
def spring(vector, r, params_i, params_j):
    stiffness = params_i[0] * params_j[0]
    force = stiffness * vector[0], stiffness * vector[1], stiffness * vector[2]
    return 0.5 * stiffness * r * r, force


@vicinal.pair_potential
def soft(r, params_i, params_j, cutoff):
    scale = params_i[0] * params_j[0]
    return scale * (cutoff - r) ** 2, -2.0 * scale * (cutoff - r)


# These two have no decorator. Once wrapped, they are pickled with the class of the wrapper.
def plain_spring(vector, r, params_i, params_j):
    stiffness = params_i[0] + params_j[0]
    force = stiffness * vector[0], stiffness * vector[1], stiffness * vector[2]
    return 0.5 * stiffness * r * r, force


def plain_soft(r, params_i, params_j, cutoff):
    scale = params_i[0] * params_j[0]
    return scale * (cutoff - r), -scale
