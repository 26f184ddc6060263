"""Every setting, declared once, and where its value comes from."""

from llmbatch.settings.fields import Settings
from llmbatch.settings.sources import Choices, Part, resolve

__all__ = ["Choices", "Part", "Settings", "resolve"]
