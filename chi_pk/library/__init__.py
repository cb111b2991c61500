"""The models and data sets that ship with the package."""

from chi_pk.library.data import DataLibrary
from chi_pk.library.linking import join
from chi_pk.library.models import ModelLibrary

__all__ = ["DataLibrary", "ModelLibrary", "join"]
