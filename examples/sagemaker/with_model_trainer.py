"""Start a spot job on two hosts with the SageMaker SDK's ModelTrainer.

python with_model_trainer.py IMAGE ROLE_ARN s3://BUCKET/PREFIX
"""

import secrets
import sys

from sagemaker.core.training import configs
from sagemaker.train import ModelTrainer

image, role, output = sys.argv[1:]
name = f"cartpole-{secrets.token_hex(4)}"

# No source_code: it puts a shell in place of the entrypoint, and that does not pass SIGTERM on.
# Give your code as a channel named `code`, and name a launcher with sagemaker_program.
trainer = ModelTrainer(
    training_image=image,
    role=role,
    base_job_name=name,
    hyperparameters={
        "rl.env.id": "CartPole-v1",
        "rl.model.fcnet_hiddens": [32, 32],
        "discount": 0.98,
        "improve_steps": 50_000,
    },
    compute=configs.Compute(
        instance_type="ml.m5.xlarge", instance_count=2, enable_managed_spot_training=True
    ),
    # Without this the SDK stops a job after an hour.
    stopping_condition=configs.StoppingCondition(
        max_runtime_in_seconds=7200, max_wait_time_in_seconds=14400
    ),
    output_data_config=configs.OutputDataConfig(s3_output_path=output),
    checkpoint_config=configs.CheckpointConfig(s3_uri=f"{output}/{name}/checkpoints/"),
    environment={"RAY_AUTH_TOKEN": secrets.token_hex(32)},
)
trainer.with_metric_definitions(
    [
        configs.MetricDefinition(name=metric, regex=rf"^metrics:.* {metric}=([-+.e0-9]+);")
        for metric in ("return_mean", "evaluation_return_mean")
    ]
)
trainer.train(wait=False, logs=False)
