"""Sphinx settings for the reference, which is built from the docstrings. See ../api.md."""

project = "invariant_learn"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "py:obj"
autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    # Methods of the library's private bases, but not scikit-learn's, torch's or skorch's plumbing.
    "inherited-members": "BaseEstimator,_MetadataRequester,Module,Callback,tuple",
    "exclude-members": ",".join(
        f"set_{method}_request"
        for method in (
            "fit",
            "partial_fit",
            "score",
            "predict",
            "predict_proba",
            "predict_log_proba",
            "decision_function",
            "transform",
        )
    ),
}
napoleon_use_ivar = True
# Inherited docstrings link into scikit-learn's own manual, and types are given in plain words.
suppress_warnings = ["ref.ref", "ref.python"]
toc_object_entries_show_parents = "hide"
