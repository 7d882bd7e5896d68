"""Sphinx's settings for `make docs`."""

project = "raysim"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "raysim"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
default_role = "literal"  # Docstrings put code in single backticks, as Markdown does.
