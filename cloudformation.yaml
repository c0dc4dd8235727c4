AWSTemplateFormatVersion: "2010-09-09"
Description: What rl-entry needs in an account. `rl-entry submit` and `deploy` read the outputs.

Parameters:
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: The ARN of a policy, if your company requires one as the boundary of each role.
  KmsKeyArn:
    Type: String
    Default: ""
    Description: A key that jobs may use, for --kms-key.
  SourceUrl:
    Type: String
    Default: ""
    Description: The GitHub URL of your copy of rl-entry. Adds a CodeBuild project that pushes it.

Conditions:
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasSource: !Not [!Equals [!Ref SourceUrl, ""]]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    # Deleting the stack must not delete what was trained.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          # A reclaimed spot instance leaves its uploads unfinished, and those are billed.
          - Status: Enabled
            AbortIncompleteMultipartUpload:
              DaysAfterInitiation: 7

  Repository:
    Type: AWS::ECR::Repository
    Properties:
      RepositoryName: !Ref AWS::StackName
      EmptyOnDelete: true

  JobRole:
    Type: AWS::IAM::Role
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              Service: sagemaker.amazonaws.com
      Policies:
        - PolicyName: TrainAndServe
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: LogInToEcrAndPublishMetrics
                Effect: Allow
                Action:
                  - cloudwatch:PutMetricData
                  - ecr:GetAuthorizationToken
                Resource: "*"
              - Sid: PullTheImage
                Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:GetDownloadUrlForLayer
                Resource: !GetAtt Repository.Arn
              - Sid: WriteTheLog
                Effect: Allow
                Action:
                  - logs:CreateLogGroup
                  - logs:CreateLogStream
                  - logs:DescribeLogStreams
                  - logs:PutLogEvents
                Resource:
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/TrainingJobs:*
                  - !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/Endpoints/*
              - Sid: ListInputsAndCheckpoints
                Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Sid: ReadInputsAndWriteResults
                Effect: Allow
                Action:
                  - s3:AbortMultipartUpload
                  - s3:DeleteObject
                  - s3:GetObject
                  - s3:PutObject
                Resource: !Sub ${Bucket.Arn}/*
              - Sid: JoinAVpc
                Effect: Allow
                Action:
                  - ec2:CreateNetworkInterface
                  - ec2:CreateNetworkInterfacePermission
                  - ec2:DeleteNetworkInterface
                  - ec2:DeleteNetworkInterfacePermission
                  - ec2:DescribeDhcpOptions
                  - ec2:DescribeNetworkInterfaces
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - ec2:DescribeVpcs
                Resource: "*"
              - Sid: InstallFromCodeArtifact
                Effect: Allow
                Action:
                  - codeartifact:GetAuthorizationToken
                  - codeartifact:GetRepositoryEndpoint
                  - codeartifact:ReadFromRepository
                Resource: !Sub arn:${AWS::Partition}:codeartifact:${AWS::Region}:${AWS::AccountId}:*
              - Sid: LogInToCodeArtifact
                Effect: Allow
                Action: sts:GetServiceBearerToken
                Resource: "*"
                Condition:
                  StringEquals:
                    sts:AWSServiceName: codeartifact.amazonaws.com
              - Sid: TrackInMlflow
                Effect: Allow
                Action:
                  - sagemaker-mlflow:CreateExperiment
                  - sagemaker-mlflow:CreateRun
                  - sagemaker-mlflow:GetExperimentByName
                  - sagemaker-mlflow:GetRun
                  - sagemaker-mlflow:LogBatch
                  - sagemaker-mlflow:SearchRuns
                  - sagemaker-mlflow:UpdateRun
                  - sagemaker:CallMlflowAppApi
                Resource:
                  - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:mlflow-app/*
                  - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:mlflow-tracking-server/*

  KeyPolicy:
    Type: AWS::IAM::Policy
    Condition: HasKey
    Properties:
      PolicyName: UseTheKey
      Roles: [!Ref JobRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - kms:CreateGrant
              - kms:Decrypt
              - kms:DescribeKey
              - kms:Encrypt
              - kms:GenerateDataKey
            Resource: !Ref KmsKeyArn

  BuildRole:
    Type: AWS::IAM::Role
    Condition: HasSource
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              Service: codebuild.amazonaws.com
      Policies:
        - PolicyName: BuildAndPush
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ecr:GetAuthorizationToken
                Resource: "*"
              - Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:CompleteLayerUpload
                  - ecr:DescribeImages
                  - ecr:InitiateLayerUpload
                  - ecr:PutImage
                  - ecr:UploadLayerPart
                Resource: !GetAtt Repository.Arn
              - Effect: Allow
                Action:
                  - logs:CreateLogGroup
                  - logs:CreateLogStream
                  - logs:PutLogEvents
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/codebuild/${AWS::StackName}:*

  Build:
    Type: AWS::CodeBuild::Project
    Condition: HasSource
    Properties:
      Name: !Ref AWS::StackName
      ServiceRole: !GetAtt BuildRole.Arn
      TimeoutInMinutes: 90
      Source:
        Type: GITHUB
        Location: !Ref SourceUrl
      Artifacts:
        Type: NO_ARTIFACTS
      Environment:
        Type: LINUX_CONTAINER
        Image: aws/codebuild/standard:7.0
        ComputeType: BUILD_GENERAL1_MEDIUM
        PrivilegedMode: true
        EnvironmentVariables:
          - Name: IMAGE_REPOSITORY
            Value: !GetAtt Repository.RepositoryUri

Outputs:
  Repository:
    Value: !GetAtt Repository.RepositoryUri
  Role:
    Value: !GetAtt JobRole.Arn
  Output:
    Value: !Sub s3://${Bucket}/jobs
