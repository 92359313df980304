"""The spaces in which methods compare cases. Plugins may import this package."""

from auditkit.similarity.columns import Categories, ColumnSpace, Numbers, place
from auditkit.similarity.spaces import EmbeddingSpace, Space, SpaceName, choose_space

__all__ = [
    "Categories",
    "ColumnSpace",
    "EmbeddingSpace",
    "Numbers",
    "Space",
    "SpaceName",
    "choose_space",
    "place",
]
