"""What all parts of a method have in common."""

import inspect


class Part:
    """An argument that is named as a training setting, such as `inner_lr`, is given its value."""

    def settings(self) -> set[str]:
        """The settings that have an effect through this part. Any other gets a warning."""
        return set(inspect.signature(type(self)).parameters)

    def describe(self) -> str:
        """A phrase for the report's methods paragraph."""
        return type(self).__name__
