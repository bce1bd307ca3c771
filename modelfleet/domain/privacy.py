"""How far content may go."""

from typing import Literal, TypeAlias, get_args

Boundary: TypeAlias = Literal["device", "fleet", "cloud"]
Classification: TypeAlias = Literal["public", "internal", "confidential", "restricted"]
Runtime: TypeAlias = Literal["local", "cloud"]

BOUNDARIES: tuple[Boundary, ...] = get_args(Boundary)
CLASSIFICATIONS: tuple[Classification, ...] = get_args(Classification)
BOUNDARY_OF: dict[Classification, Boundary] = {
    "public": "cloud",
    "internal": "cloud",
    "confidential": "fleet",
    "restricted": "device",
}


def tightest(*boundaries: Boundary) -> Boundary:
    return min(boundaries, key=BOUNDARIES.index)


def strictest(*classifications: Classification) -> Classification:
    return max(classifications, key=CLASSIFICATIONS.index)
