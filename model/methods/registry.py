"""The registry of methods. A new method is a package beside this module, and an entry here."""

from pkgutil import resolve_name
from typing import NamedTuple

from patchwire.model.methods.pcanet.recipe import PCANetRecipe
from patchwire.model.methods.sparse.recipe import SparseRecipe
from patchwire.model.recipe import Recipe


class Method(NamedTuple):
    recipe_type: type[Recipe]
    learner_name: str  # MODULE:CLASS within this package

    def import_learner_type(self) -> type:
        """Learners import Numba, which reading a recipe should not wait for."""
        return resolve_name(f"{__package__}.{self.learner_name}")


METHODS = {
    method.recipe_type.method: method
    for method in (
        Method(PCANetRecipe, "pcanet.learner:PCANetLearner"),
        Method(SparseRecipe, "sparse.learner:SparseLearner"),
    )
}
