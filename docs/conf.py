"""Sphinx's settings. Its source folder is the repository's root, so links mean the same there and on the site."""

project = html_title = "Tilewright"
extensions = ["myst_parser", "sphinx.ext.autodoc"]

root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 4
default_role = "literal"  # Docstrings put code in single backticks.

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # They name private aliases.
autodoc_preserve_defaults = True

html_theme = "furo"
html_show_copyright = False
html_copy_source = False
