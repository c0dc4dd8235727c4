"""Support for jobs written against AWS's Coach and Ray images: their names, presets and APIs."""
