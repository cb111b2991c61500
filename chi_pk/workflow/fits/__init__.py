"""Running a fit, and what follows from its estimates."""
