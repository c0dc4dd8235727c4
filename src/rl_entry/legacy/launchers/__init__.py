"""The classes that old launchers extend."""
