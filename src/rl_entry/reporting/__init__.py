"""What a job tells people and trackers: its log, verdict, report, TensorBoard and MLflow."""
