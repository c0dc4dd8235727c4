"""Tune two hyperparameters with SageMaker's automatic tuning. Each trial is one job.

python automatic_tuning.py IMAGE ROLE_ARN s3://BUCKET/PREFIX
"""

import sys

from sagemaker.core.parameter import CategoricalParameter, ContinuousParameter
from sagemaker.core.training import configs
from sagemaker.train import ModelTrainer
from sagemaker.train.tuner import HyperparameterTuner

image, role, output = sys.argv[1:]
# Its last value in a trial's log is the score of the model that the trial saved.
objective = "evaluation_return_mean"

# No checkpoint_config: every trial would be given that one location.
trainer = ModelTrainer(
    training_image=image,
    role=role,
    base_job_name="cartpole",
    hyperparameters={"rl.env.id": "CartPole-v1", "improve_steps": 50_000},
    compute=configs.Compute(instance_type="ml.m5.xlarge", instance_count=1),
    stopping_condition=configs.StoppingCondition(max_runtime_in_seconds=1800),
    output_data_config=configs.OutputDataConfig(s3_output_path=output),
)
tuner = HyperparameterTuner(
    model_trainer=trainer,
    objective_metric_name=objective,
    objective_type="Maximize",
    # The tuner drops the trainer's metric definitions, so they go here.
    metric_definitions=[{"Name": objective, "Regex": rf"^metrics:.* {objective}=([-+.e0-9]+);"}],
    hyperparameter_ranges={
        "training_learning_rate": ContinuousParameter(1e-4, 1e-2, scaling_type="Logarithmic"),
        "training_batch_size": CategoricalParameter([32, 64]),
    },
    max_jobs=8,
    max_parallel_jobs=2,
)
tuner.tune(wait=False)
