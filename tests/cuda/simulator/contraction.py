"""Fuses products with sums in a basic block, as the assembler may, which changes their rounding.

PTX allows it when neither instruction names a rounding mode. NVVM leaves many such pairs.
"""

_PRODUCTS = ("mul.f32", "mul.f64")
# The fused instruction, by the sum and by which of its two operands is the product.
_FUSED = {
    ("add", 0): "fma.rn",
    ("add", 1): "fma.rn",
    ("sub", 0): "fma.product_minus",
    ("sub", 1): "fma.minus_product",
}


def contracted(statements):
    """Those of one basic block. A product is still computed, as others may use it."""
    factors = {}  # by the register that holds their product, while all three are unchanged
    for statement in statements:
        yield _fused(statement, factors)
        if factors and statement.operands:
            written = (
                statement.operands[0].strip("{}").replace("|", ",").replace(" ", "").split(",")
            )
            factors = {
                product: pair
                for product, pair in factors.items()
                if {product, *pair}.isdisjoint(written)
            }
        if statement.opcode in _PRODUCTS and statement.operands[0] not in statement.operands[1:]:
            factors[statement.operands[0]] = statement.operands[1:]


def _fused(statement, factors):
    operation, _, kind = statement.opcode.partition(".")
    if operation in ("add", "sub") and kind in ("f32", "f64"):
        target, *terms = statement.operands
        for place, product in enumerate(terms):
            if product in factors:
                # The product stays as an unused operand, so that the time model still waits for it.
                operands = [target, *factors[product], terms[1 - place], product]
                opcode = f"{_FUSED[operation, place]}.{kind}"
                return statement._replace(opcode=opcode, operands=operands)
    return statement
