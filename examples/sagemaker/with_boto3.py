"""Start a job with boto3 alone.

python with_boto3.py IMAGE ROLE_ARN s3://BUCKET/PREFIX
"""

import secrets
import sys

import boto3

image, role, output = sys.argv[1:]
name = f"cartpole-{secrets.token_hex(4)}"

boto3.client("sagemaker").create_training_job(
    TrainingJobName=name,
    RoleArn=role,
    # boto3 takes only strings.
    HyperParameters={"rl.env.id": "CartPole-v1", "discount": "0.98", "improve_steps": "50000"},
    AlgorithmSpecification={
        "TrainingImage": image,
        "TrainingInputMode": "File",
        "MetricDefinitions": [
            {"Name": metric, "Regex": rf"^metrics:.* {metric}=([-+.e0-9]+);"}
            for metric in ("return_mean", "evaluation_return_mean")
        ],
    },
    ResourceConfig={"InstanceType": "ml.m5.xlarge", "InstanceCount": 1, "VolumeSizeInGB": 30},
    StoppingCondition={"MaxRuntimeInSeconds": 3600},
    OutputDataConfig={"S3OutputPath": output},
    # A job continues from what it finds here, so each needs a place of its own.
    CheckpointConfig={"S3Uri": f"{output}/{name}/checkpoints/"},
)
print(name)
