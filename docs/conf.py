"""Sphinx's settings for the manual."""

import sys
from pathlib import Path

import chi_pk

sys.path.insert(0, str(Path(__file__).with_name("_ext")))

project = "chi_pk"
copyright = "the chi_pk contributors"
release = chi_pk.__version__
extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "myst_nb",
    "model_library",
    "notebook_figures",
]
exclude_patterns = ["_build"]
html_theme = "furo"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
nb_execution_raise_on_error = True
nb_execution_timeout = 900
nb_execution_in_temp = True  # Each tutorial runs in an empty folder.
nb_merge_streams = True
html_static_path = ["_static"]
html_css_files = ["notebooks.css"]
