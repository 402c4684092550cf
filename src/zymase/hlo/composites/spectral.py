"""The mark on a product `P diag(g) Q^H` of eigenvectors or singular vectors."""

from zymase.hlo import Value
from zymase.hlo.composites.stacking import stacked

SPECTRAL_PRODUCT = "@zymase.spectral_product"


@stacked(SPECTRAL_PRODUCT)
def spectral_product(
    product: Value, matrix: Value, g: Value, *constants: Value, sides: str, lower: bool
) -> list[Value]:
    """`product`, as a function of the matrix and of `g`.

    The `constants` are the limits of the divided differences of `g`, and the results of the
    decomposition. `sides` names P and Q: "u" and "v" are singular vectors, and "e" eigenvectors.
    """
    return [product]
