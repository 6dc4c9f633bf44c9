"""Settings for the API reference, which Sphinx builds from the docstrings."""

import leafrefit

project, release = "leafrefit", leafrefit.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
