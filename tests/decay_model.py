"""A model in plain Python, as users write them, with a closed form to test against."""

import numpy as np

import chi_pk as chi


class Decay(chi.MechanisticModel):
    """Output number i is i · a · exp(-k t). The solve fails for k above 50."""

    def __init__(self, names="y"):
        self.names, self.enabled = list(names), False

    def enable_sensitivities(self, enabled, parameter_names=None):
        self.enabled = enabled

    def has_sensitivities(self):
        return self.enabled

    def n_outputs(self):
        return len(self.names)

    def n_parameters(self):
        return 2

    def outputs(self):
        return list(self.names)

    def parameters(self):
        return ["a", "k"]

    def simulate(self, parameters, times):
        a, k = parameters
        if k > 50:
            raise ArithmeticError("too fast")
        shape = np.outer(np.arange(1, len(self.names) + 1), np.exp(-k * times))
        if not self.enabled:
            return a * shape
        return a * shape, np.stack([shape.T, -a * (shape * times).T], axis=2)


def gaussian_posterior():
    """A posterior over a and k, with its exact mean and SD.

    All data are at time 0, so they say nothing of k, and a has a conjugate prior.
    """
    import pints

    likelihood = chi.LogLikelihood(Decay(), chi.GaussianErrorModel(), [2.5, 3, 3.5], [0, 0, 0])
    likelihood.fix_parameters({"Sigma": 0.5})
    prior = pints.ComposedLogPrior(pints.GaussianLogPrior(2, 0.5), pints.GaussianLogPrior(2, 0.25))
    return chi.LogPosterior(likelihood, prior), np.array([2.75, 2]), np.array([0.25, 0.25])
