"""How methods compare cases, and find copies among them. Plugins may import this package."""

from auditkit.similarity.columns import Categories, ColumnSpace, Numbers, place
from auditkit.similarity.copies import LEAST_OVERLAP, Copies, find_copies
from auditkit.similarity.matches import RowMatches, SketchMatches
from auditkit.similarity.order import case_seeds, shuffled_rows
from auditkit.similarity.row_matches import joined_rows
from auditkit.similarity.sketches import pixel_digest
from auditkit.similarity.spaces import EmbeddingSpace, Space, SpaceName, choose_space
from auditkit.subject.people import lacks_person

__all__ = [
    "LEAST_OVERLAP",
    "Categories",
    "ColumnSpace",
    "Copies",
    "EmbeddingSpace",
    "Numbers",
    "RowMatches",
    "SketchMatches",
    "Space",
    "SpaceName",
    "case_seeds",
    "choose_space",
    "find_copies",
    "joined_rows",
    "lacks_person",
    "pixel_digest",
    "place",
    "shuffled_rows",
]
