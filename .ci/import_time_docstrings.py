"""Lets the API reference show docstrings that are completed on import. All else is read from the source."""

import inspect
import pkgutil
from typing import Any

import griffe

COMPLETED_ON_IMPORT = ("n2v.config.Config",)  # its Parameters section comes from the fields' descriptions


class ImportTimeDocstrings(griffe.Extension):
    """Replaces the docstring in the source by that of the imported class."""

    def on_class_instance(self, *, cls: griffe.Class, **kwargs: Any) -> None:
        """Griffe calls this for each class that it reads."""
        if cls.path in COMPLETED_ON_IMPORT and cls.docstring:
            cls.docstring.value = inspect.getdoc(pkgutil.resolve_name(cls.path)) or ""

    def on_attribute_instance(self, *, attr: griffe.Attribute, **kwargs: Any) -> None:
        """Show ``Annotated[int, ...]`` as ``int``, since the docstring already has the description."""
        annotation = attr.annotation
        if isinstance(annotation, griffe.ExprSubscript) and annotation.canonical_path == "typing.Annotated":
            attr.annotation = annotation.slice.elements[0]
