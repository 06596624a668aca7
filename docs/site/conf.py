"""Sphinx's settings. make.py adds the paths."""

project = html_title = breathe_default_project = "tilejit"
extensions = ["myst_parser", "breathe", "autoapi.extension"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 4
default_role = "literal"  # Docstrings quote code as Markdown does.
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = python_maximum_signature_line_length = 100
breathe_domain_by_extension = {"h": "c"}
suppress_warnings = ["duplicate_declaration.cpp"]  # Each header opens its namespace again.
breathe_show_include = False
autodoc_default_options = {
    **dict.fromkeys(["members", "undoc-members"], True),
    "special-members": "__call__",
    "exclude-members": "forward, backward, setup_context",  # of autograd's functions
}
autoapi_generate_api_docs = False
autoapi_file_patterns = ["*.pyi", "*.py"]
