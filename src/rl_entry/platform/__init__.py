"""The SageMaker side in the container: folders, inputs, hosts, signals and user code."""
