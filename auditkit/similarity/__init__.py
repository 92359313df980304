"""The spaces in which methods compare cases. Plugins may import this package."""

from auditkit.similarity.columns import ColumnSpace
from auditkit.similarity.spaces import EmbeddingSpace, Space, SpaceName, choose_space

__all__ = ["ColumnSpace", "EmbeddingSpace", "Space", "SpaceName", "choose_space"]
