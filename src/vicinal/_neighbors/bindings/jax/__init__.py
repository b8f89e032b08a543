"""Operations in compiled JAX code, and their derivatives."""
