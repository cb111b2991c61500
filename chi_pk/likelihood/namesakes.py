"""Parameters that have the name of a column, and so may have been meant as covariates."""

import warnings

from chi_pk.likelihood.likelihood import Likelihood


def namesakes(likelihood: Likelihood) -> list[str]:
    """The free ones of the equations. A text declares its parameters, so it leaves no doubt."""
    model, submodels = likelihood.model, likelihood.submodels
    if not model.from_components or model.dynamics.description is None:
        return []
    return list(filter(likelihood.study.has, submodels.names[: len(submodels.wrt)]))


def described(names: list[str]) -> str:
    """The opening of a message about them."""
    return (
        f"The data have {', '.join(names)}, which the equations take for a parameter. To read it "
        f"from the data, give the model covariates={names}."
    )


def warn_of_namesakes(likelihood: Likelihood) -> None:
    """Before they are estimated."""
    if names := namesakes(likelihood):
        message = f"{described(names)} It is being estimated; if that is meant, drop the column."
        warnings.warn(message, UserWarning, stacklevel=2)
