"""One job that tunes a preset: Optuna and ASHA, through Ray Tune."""
