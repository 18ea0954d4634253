AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: offramp takes an EC2 instance out of a Kubernetes cluster before Auto Scaling terminates it.

# docs/settings.md explains each parameter.
Parameters:
  ClusterName:
    Type: String
    Description: The cluster's name, as in EKS and in the tags of its Auto Scaling groups and instances.
    AllowedPattern: '^[\w.-]{1,253}$'
  WebhookSecret:
    Type: String
    Description: The full ARN of a secret in Secrets Manager that holds the URL of a webhook, such as Slack's.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@-]+)?$'
  AlarmTopicArn:
    Type: String
    Description: An SNS topic in this region that the alarms notify. If empty, they only change state.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:sns:[a-z0-9-]+:\d{12}:[\w-]{1,256})?$'
  RoutePurge:
    Type: String
    Description: Whether to purge Calico's BIRD routes. If false, there is no SSM document and no permission to run it.
    Default: "true"
    AllowedValues: ["true", "false"]
  Mode:
    Type: String
    Description: Whether to run departures (act), to record their plans and complete each hook at once (observe), or only to log their plans (dry-run).
    Default: act
    AllowedValues: [act, observe, dry-run]
  CreateAccessEntry:
    Type: String
    Description: Whether to put the function's role in the Kubernetes group offramp by an EKS access entry. Set false if the cluster's authentication mode is CONFIG_MAP, or the deploy fails. None is made if a kubeconfig is given.
    Default: "true"
    AllowedValues: ["true", "false"]
  KubeconfigSecret:
    Type: String
    Description: For a cluster that is not on EKS, the full ARN of a secret in Secrets Manager that holds a kubeconfig.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@-]+)?$'
  SubnetIds:
    Type: CommaDelimitedList
    Description: For an API server that is private or admits only some addresses, the subnets to run in. They need a way to AWS's APIs.
    Default: ""
    AllowedPattern: '^(subnet-[0-9a-f]+)?$'
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: With SubnetIds, security groups that the API server admits.
    Default: ""
    AllowedPattern: '^(sg-[0-9a-f]+)?$'

  # Most clusters leave the rest as they are.
  HookName:
    Type: String
    Description: The name of the terminate hook on the cluster's groups.
    Default: offramp
    AllowedPattern: '^[\w/-]{1,255}$'
  Kubeconfig:
    Type: String
    Description: In place of KubeconfigSecret, a kubeconfig in the function's package. Give function.kubeconfig, which sam build packs if it is beside this template.
    Default: ""
  ManagementKubeconfigSecret:
    Type: String
    Description: If the Cluster API Machines are in another cluster, the full ARN of a secret that holds its kubeconfig.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:\d{12}:secret:[\w/+=.@-]+)?$'
  KubeconfigRoleArns:
    Type: CommaDelimitedList
    Description: The IAM roles that those kubeconfigs assume, if any.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:iam::\d{12}:role/[\w/+=.@-]+)?$'
  SecretKmsKeyArns:
    Type: CommaDelimitedList
    Description: The customer managed KMS keys that encrypt those secrets or WebhookSecret, if any. Give the ARNs of keys, not of aliases.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:kms:[a-z0-9-]+:\d{12}:key/[\w-]+)?$'
  PermissionsBoundaryArn:
    Type: String
    Description: The ARN of a managed policy to set as the permissions boundary of the function's role.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:iam::(\d{12}|aws):policy/[\w/+=,.@-]+)?$'
  ExistingRoleArn:
    Type: String
    Description: The ARN of a role of your own for the function, which already has the permissions in docs/permissions.md. If empty, the stack makes one.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:iam::\d{12}:role/[\w/+=,.@-]+)?$'
  RoutePurgePath:
    Type: String
    Description: The path of a route-purge that is on the nodes already. If empty, they download it from the bucket.
    Default: ""
    AllowedPattern: '^((/[A-Za-z0-9_][A-Za-z0-9_.-]*)*/route-purge[A-Za-z0-9_.-]*)?$'
  StateBucket:
    Type: String
    Description: The name of a bucket of your own, in this region. If empty, the stack makes one.
    Default: ""
    AllowedPattern: '^([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])?$'
  BucketKmsKeyArn:
    Type: String
    Description: The ARN of the customer managed KMS key that encrypts StateBucket, or that is to encrypt the stack's own bucket.
    Default: ""
    AllowedPattern: '^(arn:[a-z-]+:kms:[a-z0-9-]+:\d{12}:key/[\w-]+)?$'
  Architecture:
    Type: String
    Description: The architecture that the function was built for, by FUNCTION_ARCH. The nodes may have either.
    # hack/dist rewrites the next two lines.
    Default: arm64
    AllowedValues: [arm64, x86_64]
  Order:
    Type: String
    Description: Whether load balancers drain while pods move (auto), or afterwards.
    Default: auto
    AllowedValues: [auto, sequential]
  OnFailure:
    Type: String
    Description: Whether blocked pods are deleted in the end (continue), or the hook is abandoned, for groups that then retain the instance.
    Default: continue
    AllowedValues: [continue, abandon]
  DrainTimeout:
    Type: String
    Description: How long a pod may take to go, such as 15m. If empty, a protected pod has until the hook's deadline.
    Default: ""
    AllowedPattern: '^(\d+[hms])*$'
  VolumeTimeout:
    Type: String
    Description: How long volumes may take to detach.
    Default: 2m
    AllowedPattern: '^(\d+[hms])+$'
  PurgeTimeout:
    Type: String
    Description: How long the purge may take.
    Default: 60s
    AllowedPattern: '^(\d+[hms])+$'
  DeleteNode:
    Type: String
    Description: Whether to delete the Node once the hook is completed. Needs rbac/delete-node.yaml.
    Default: "false"
    AllowedValues: ["true", "false"]
  Surge:
    Type: String
    Description: Whether a Deployment's pod is replaced before it goes.
    Default: "true"
    AllowedValues: ["true", "false"]
  MaxDrains:
    Type: Number
    Description: How many nodes drain at once. The others are cordoned, and wait for a drain slot. 0 is no limit.
    Default: 0
    MinValue: 0
  PreDrainDocument:
    Type: String
    Description: The name of an SSM document of this account, to run on each departing node before its drain.
    Default: ""
    AllowedPattern: '^([\w.-]{3,128})?$'
  PreTerminateDocument:
    Type: String
    Description: The name of an SSM document of this account, to run on each departing node once it is empty.
    Default: ""
    AllowedPattern: '^([\w.-]{3,128})?$'
  GateTimeout:
    Type: String
    Description: How long the gates before the drain may take, and then those before the purge.
    Default: 15m
    AllowedPattern: '^(\d+[hms])+$'
  LaunchHookName:
    Type: String
    Description: The name of a launch hook that holds a new instance until its Node can take pods. It acts on the groups that offramp roll or offramp enroll --launch has given it to.
    Default: offramp-launch
    AllowedPattern: '^[\w/-]{0,255}$'
  LaunchTimeout:
    Type: String
    Description: How long a new instance's Node may take to be ready.
    Default: 10m
    AllowedPattern: '^(\d+[hms])+$'
  OnLaunchTimeout:
    Type: String
    Description: Whether an instance whose Node is not ready in time is replaced (abandon), or put in service (continue).
    Default: abandon
    AllowedValues: [abandon, continue]
  WebhookFormat:
    Type: String
    Description: Whether the webhook gets Slack messages or JSON.
    Default: slack
    AllowedValues: [slack, json]
  WebhookEvents:
    Type: String
    Description: Whether the webhook gets only what needs a person (trouble), or every event.
    Default: trouble
    AllowedValues: [trouble, all]
  EventBus:
    Type: String
    Description: The name of an EventBridge bus in this account and region, such as default, that is to get every event.
    Default: ""
    AllowedPattern: '^[\w.-]{0,256}$'
  SpotWarnings:
    Type: String
    Description: Whether an interruption warning for a Spot instance, or for an instance in a capacity reservation, starts a departure.
    Default: ENABLED
    AllowedValues: [ENABLED, DISABLED]
  Rebalance:
    Type: String
    Description: Whether a rebalance recommendation is ignored, cordons the node, or has Auto Scaling replace the instance.
    Default: ignore
    AllowedValues: [ignore, cordon, replace]
  Maintenance:
    Type: String
    Description: Whether a scheduled change from AWS Health is ignored, cordons the node, or has Auto Scaling replace the instance.
    Default: ignore
    AllowedValues: [ignore, cordon, replace]
  MaxReplacements:
    Type: Number
    Description: How many instances are replaced at once for Rebalance and Maintenance.
    Default: 2
    MinValue: 1
  Karpenter:
    Type: String
    Description: Whether a node that Karpenter manages is drained like any other, or left to Karpenter (ignore).
    Default: drain
    AllowedValues: [drain, ignore]
  ElbRate:
    Type: Number
    Description: The most describe calls a second that one invocation makes to each of ELB's two APIs.
    Default: 5
    MinValue: 0.1
    MaxValue: 1000
  Balancers:
    Type: String
    Description: Whether to look for a departing instance in every load balancer of its VPC (all), or only in those that are tagged as the cluster's.
    Default: all
    AllowedValues: [all, cluster]
  MemorySize:
    Type: Number
    Description: The function's memory in MB, which also sets its share of a CPU. The default gets a whole one.
    Default: 1769
    MinValue: 256
    MaxValue: 10240
  HistoryDays:
    Type: Number
    Description: How long the stack's own bucket keeps the record of a finished departure.
    Default: 90
    MinValue: 1
  LogRetentionDays:
    Type: Number
    Description: How long the function's log is kept.
    Default: 90
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
  BlockedWarningSeconds:
    Type: Number
    Description: The alarm for a blocked drain goes off when a blocked pod has less time left than this.
    Default: 300
    MinValue: 120
  CreateDashboard:
    Type: String
    Description: Whether to make a CloudWatch dashboard.
    Default: "true"
    AllowedValues: ["true", "false"]

Rules:
  OneKubeconfig:
    Assertions:
      - Assert: !Or [!Equals [!Ref Kubeconfig, ""], !Equals [!Ref KubeconfigSecret, ""]]
        AssertDescription: Set Kubeconfig or KubeconfigSecret, not both.
  BoundaryOrExistingRole:
    Assertions:
      - Assert: !Or [!Equals [!Ref PermissionsBoundaryArn, ""], !Equals [!Ref ExistingRoleArn, ""]]
        AssertDescription: Set PermissionsBoundaryArn or ExistingRoleArn, not both. The stack does not change a role of your own.
  SubnetsHaveSecurityGroups:
    RuleCondition: !Not
      - Fn::EachMemberEquals: [!Ref SubnetIds, ""]
    Assertions:
      - Assert: !Not
          - Fn::EachMemberEquals: [!Ref SecurityGroupIds, ""]
        AssertDescription: SubnetIds needs SecurityGroupIds. Give at least one security group that the API server admits.

Conditions:
  OnEks: !And [!Equals [!Ref Kubeconfig, ""], !Equals [!Ref KubeconfigSecret, ""]]
  MakesAccessEntry: !And [!Condition OnEks, !Equals [!Ref CreateAccessEntry, "true"]]
  HasSecret: !Not [!Equals [!Ref KubeconfigSecret, ""]]
  HasManagementSecret: !Not [!Equals [!Ref ManagementKubeconfigSecret, ""]]
  AssumesRoles: !Not [!Equals [!Join ["", !Ref KubeconfigRoleArns], ""]]
  HasSecretKeys: !Not [!Equals [!Join ["", !Ref SecretKmsKeyArns], ""]]
  HasBucketKey: !Not [!Equals [!Ref BucketKmsKeyArn, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  Purges: !Equals [!Ref RoutePurge, "true"]
  DeliversBinary: !And [!Condition Purges, !Equals [!Ref RoutePurgePath, ""]]
  Acts: !Equals [!Ref Mode, act]
  Observes: !Equals [!Ref Mode, observe]
  DeregistersFromAll: !And [!Condition Acts, !Equals [!Ref Balancers, all]]
  DeregistersFromOwn: !And [!Condition Acts, !Equals [!Ref Balancers, cluster]]
  SendsPurge: !And [!Condition Acts, !Condition Purges]
  SendsPreDrain: !And [!Condition Acts, !Not [!Equals [!Ref PreDrainDocument, ""]]]
  SendsPreTerminate: !And [!Condition Acts, !Not [!Equals [!Ref PreTerminateDocument, ""]]]
  SendsGates: !Or [!Condition SendsPreDrain, !Condition SendsPreTerminate]
  SendsCommands: !Or [!Condition SendsPurge, !Condition SendsGates]
  HoldsLaunches: !Not [!Equals [!Ref LaunchHookName, ""]]
  HasWebhook: !Not [!Equals [!Ref WebhookSecret, ""]]
  ReadsSecrets: !Or [!Condition HasSecret, !Condition HasManagementSecret, !Condition HasWebhook]
  HasEventBus: !Not [!Equals [!Ref EventBus, ""]]
  HandlesRebalance: !Not [!Equals [!Ref Rebalance, ignore]]
  HandlesMaintenance: !Not [!Equals [!Ref Maintenance, ignore]]
  Replaces: !And [!Condition Acts, !Or [!Equals [!Ref Rebalance, replace], !Equals [!Ref Maintenance, replace]]]
  MakesRole: !Equals [!Ref ExistingRoleArn, ""]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  MakesBucket: !Equals [!Ref StateBucket, ""]
  Notifies: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  MakesDashboard: !Equals [!Ref CreateDashboard, "true"]

Resources:
  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      # SAM puts the empty default of ExistingRoleArn into the unused branch of Role, where cfn-lint takes it for a bad ARN.
      cfn-lint: {config: {ignore_checks: [E3031]}}
    Properties:
      Description: !Sub Drains the departing nodes of ${ClusterName}.
      CodeUri: .
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      MemorySize: !Ref MemorySize
      Timeout: 900
      Role: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      LoggingConfig:
        LogGroup: !Ref Logs
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Ref SubnetIds
          SecurityGroupIds: !Ref SecurityGroupIds
        - !Ref AWS::NoValue
      Environment:
        Variables:
          CLUSTER_NAME: !Ref ClusterName
          HOOK_NAME: !Ref HookName
          KUBECONFIG: !Ref Kubeconfig
          KUBECONFIG_SECRET: !Ref KubeconfigSecret
          MANAGEMENT_KUBECONFIG_SECRET: !Ref ManagementKubeconfigSecret
          STATE_BUCKET: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
          ROUTE_PURGE_DOCUMENT: !If [Purges, !Ref RoutePurgeDocument, ""]
          ROUTE_PURGE_PATH: !Ref RoutePurgePath
          MODE: !Ref Mode
          ORDER: !Ref Order
          ON_FAILURE: !Ref OnFailure
          DRAIN_TIMEOUT: !Ref DrainTimeout
          VOLUME_TIMEOUT: !Ref VolumeTimeout
          PURGE_TIMEOUT: !Ref PurgeTimeout
          DELETE_NODE: !Ref DeleteNode
          SURGE: !Ref Surge
          ELB_RATE: !Ref ElbRate
          BALANCERS: !Ref Balancers
          MAX_DRAINS: !Ref MaxDrains
          PRE_DRAIN_DOCUMENT: !Ref PreDrainDocument
          PRE_TERMINATE_DOCUMENT: !Ref PreTerminateDocument
          GATE_TIMEOUT: !Ref GateTimeout
          LAUNCH_HOOK_NAME: !Ref LaunchHookName
          LAUNCH_TIMEOUT: !Ref LaunchTimeout
          ON_LAUNCH_TIMEOUT: !Ref OnLaunchTimeout
          WEBHOOK_SECRET: !Ref WebhookSecret
          WEBHOOK_FORMAT: !Ref WebhookFormat
          WEBHOOK_EVENTS: !Ref WebhookEvents
          EVENT_BUS: !Ref EventBus
          ALARM_TOPIC_ARN: !Ref AlarmTopicArn
          REBALANCE: !Ref Rebalance
          MAINTENANCE: !Ref Maintenance
          MAX_REPLACEMENTS: !Ref MaxReplacements
          KARPENTER: !Ref Karpenter
          # The alarms that stop an instance refresh which `offramp roll` has started.
          REFRESH_ALARMS: !Sub ${AWS::StackName}-stalled-drain ${AWS::StackName}-launch-timeout ${AWS::StackName}-workload-harmed ${AWS::StackName}-forced-pod ${AWS::StackName}-stuck-instance
          # `sam local invoke` can override only what is declared. The SDK takes empty for unset.
          AWS_ENDPOINT_URL: ""
          # Lambda has no instance metadata, and a local container must not take its host's credentials from it.
          AWS_EC2_METADATA_DISABLED: "true"
      EventInvokeConfig:
        # The tick finds whatever an event was about, so an old one is of no use.
        MaximumEventAgeInSeconds: 600
        MaximumRetryAttempts: 2
        DestinationConfig:
          OnFailure:
            Type: SQS
            Destination: !GetAtt FailedInvocations.Arn
      Events:
        Tick:
          Type: Schedule
          Properties:
            Description: Resumes departures, and finds those whose events were lost.
            Schedule: rate(1 minute)
        Spot:
          Type: EventBridgeRule
          Properties:
            State: !Ref SpotWarnings
            Pattern:
              source: [aws.ec2]
              detail-type: [EC2 Spot Instance Interruption Warning, EC2 Capacity Reservation Instance Interruption Warning]
        Terminate:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.autoscaling]
              detail-type: [EC2 Instance-terminate Lifecycle Action]
              detail:
                LifecycleHookName: [!Ref HookName]

  # An event of the function can't have a condition, so these rules are resources of their own.
  LaunchRule:
    Type: AWS::Events::Rule
    Condition: HoldsLaunches
    Properties:
      EventPattern:
        source: [aws.autoscaling]
        detail-type: [EC2 Instance-launch Lifecycle Action]
        detail:
          LifecycleHookName: [!Ref LaunchHookName]
      Targets:
        - Id: Function
          Arn: !GetAtt Function.Arn

  LaunchPermission:
    Type: AWS::Lambda::Permission
    Condition: HoldsLaunches
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function
      Principal: events.amazonaws.com
      SourceArn: !GetAtt LaunchRule.Arn

  RebalanceRule:
    Type: AWS::Events::Rule
    Condition: HandlesRebalance
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance Rebalance Recommendation]
      Targets:
        - Id: Function
          Arn: !GetAtt Function.Arn

  RebalancePermission:
    Type: AWS::Lambda::Permission
    Condition: HandlesRebalance
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function
      Principal: events.amazonaws.com
      SourceArn: !GetAtt RebalanceRule.Arn

  MaintenanceRule:
    Type: AWS::Events::Rule
    Condition: HandlesMaintenance
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: Function
          Arn: !GetAtt Function.Arn

  MaintenancePermission:
    Type: AWS::Lambda::Permission
    Condition: HandlesMaintenance
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function
      Principal: events.amazonaws.com
      SourceArn: !GetAtt MaintenanceRule.Arn

  FailedInvocations:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  Role:
    Type: AWS::IAM::Role
    Condition: MakesRole
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: depart
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              # IAM can't narrow these to a resource.
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeInstanceRefreshes
                  - autoscaling:DescribeLifecycleHooks
                  - autoscaling:DescribeScalingActivities
                  - autoscaling:DescribeWarmPool
                  - ec2:DescribeInstances
                  - ec2:DescribeLaunchTemplates
                  - elasticloadbalancing:DescribeInstanceHealth
                  - elasticloadbalancing:DescribeLoadBalancerAttributes
                  - elasticloadbalancing:DescribeLoadBalancers
                  - elasticloadbalancing:DescribeTags
                  - elasticloadbalancing:DescribeTargetGroupAttributes
                  - elasticloadbalancing:DescribeTargetGroups
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
              # Not by tag: a load balancer made by hand can hold a node too.
              - !If
                - DeregistersFromAll
                - Effect: Allow
                  Action: [elasticloadbalancing:DeregisterInstancesFromLoadBalancer, elasticloadbalancing:DeregisterTargets]
                  Resource:
                    - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*
                    - !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
                - !Ref AWS::NoValue
              - !If
                - OnEks
                - Effect: Allow
                  Action: eks:DescribeCluster
                  Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
                - !Ref AWS::NoValue
              - !If
                - ReadsSecrets
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource:
                    - !If [HasSecret, !Ref KubeconfigSecret, !Ref "AWS::NoValue"]
                    - !If [HasManagementSecret, !Ref ManagementKubeconfigSecret, !Ref "AWS::NoValue"]
                    - !If [HasWebhook, !Ref WebhookSecret, !Ref "AWS::NoValue"]
                - !Ref AWS::NoValue
              - !If
                - HasEventBus
                - Effect: Allow
                  Action: events:PutEvents
                  Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/${EventBus}
                - !Ref AWS::NoValue
              - !If
                - Purges
                - Effect: Allow
                  Action: [ssm:DescribeInstanceInformation, ssm:GetCommandInvocation]
                  Resource: "*"
                - !Ref AWS::NoValue
              # These are the only documents that it may send. The policy named commands says to which instances.
              - !If
                - SendsCommands
                - Effect: Allow
                  Action: ssm:SendCommand
                  Resource:
                    - !If
                      - SendsPurge
                      - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${RoutePurgeDocument}
                      - !Ref AWS::NoValue
                    - !If
                      - SendsPreDrain
                      - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${PreDrainDocument}
                      - !Ref AWS::NoValue
                    - !If
                      - SendsPreTerminate
                      - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:document/${PreTerminateDocument}
                      - !Ref AWS::NoValue
                - !Ref AWS::NoValue
              # To read a gate's result, and to learn whether a leader that crashed had sent its document.
              - !If
                - SendsGates
                - Effect: Allow
                  Action: ssm:ListCommandInvocations
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - AssumesRoles
                - Effect: Allow
                  Action: sts:AssumeRole
                  Resource: !Ref KubeconfigRoleArns
                - !Ref AWS::NoValue
              - !If
                - HasSecretKeys
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref SecretKmsKeyArns
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub secretsmanager.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue
              - !If
                - HasBucketKey
                - Effect: Allow
                  Action: kms:GenerateDataKey
                  Resource: !Ref BucketKmsKeyArn
                  Condition:
                    StringEquals:
                      kms:ViaService: !Sub s3.${AWS::Region}.amazonaws.com
                - !Ref AWS::NoValue
              # An object keeps the key that it was written with, also after BucketKmsKeyArn has changed.
              # This lets S3 decrypt the objects of this bucket, and nothing else.
              - Effect: Allow
                Action: kms:Decrypt
                Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
                Condition:
                  StringEquals:
                    kms:ViaService: !Sub s3.${AWS::Region}.amazonaws.com
                  StringLike:
                    kms:EncryptionContext:aws:s3:arn:
                      - !Sub
                        - arn:${AWS::Partition}:s3:::${Name}
                        - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
                      - !Sub
                        - arn:${AWS::Partition}:s3:::${Name}/*
                        - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt FailedInvocations.Arn
              # Without ListBucket, S3 also answers 403 for a key that is only missing.
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub
                  - arn:${AWS::Partition}:s3:::${Name}
                  - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource:
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/active/*
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/lease.json
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              # The function moves notices of an older format from here into active/.
              - Effect: Allow
                Action: [s3:GetObject, s3:DeleteObject]
                Resource: !Sub
                  - arn:${AWS::Partition}:s3:::${Name}/notices/*
                  - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              # These hold the bucket's owner, the cluster's own state, and caches.
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource:
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/cluster.json
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/state.json
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/cache/*
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub
                  - arn:${AWS::Partition}:s3:::${Name}/holds/*
                  - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub
                  - arn:${AWS::Partition}:s3:::${Name}/history/*
                  - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
              - !If
                - Observes
                - Effect: Allow
                  Action: s3:PutObject
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/plans/*
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
                - !Ref AWS::NoValue
              # A presigned URL carries its signer's permissions, hence GetObject.
              - !If
                - DeliversBinary
                - Effect: Allow
                  Action: [s3:GetObject, s3:PutObject]
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Name}/route-purge/*
                    - Name: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
                - !Ref AWS::NoValue

        # Lambda uses the role to manage the function's network interfaces. The function's own code may not.
        - !If
          - InVpc
          - PolicyName: network-interfaces
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                - Effect: Deny
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    ArnLike:
                      lambda:SourceFunctionArn: arn:*:lambda:*:*:function:*
          - !Ref AWS::NoValue

        # These policies have a statement for each tag in internal/tags. They are
        # JSON text because two tags have the cluster's name in the key, and a map key takes no !Sub.
        - !If
          - Acts
          - PolicyName: draining # The cloud controller manager writes only two of those tags.
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [
                  {
                    "Effect": "Allow",
                    "Action": "elasticloadbalancing:ModifyLoadBalancerAttributes",
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                    "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false", "aws:ResourceTag/kubernetes.io/service-name": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": "elasticloadbalancing:ModifyLoadBalancerAttributes",
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:loadbalancer/*",
                    "Condition": {"StringEquals": {"aws:ResourceTag/KubernetesCluster": "${ClusterName}"}, "Null": {"aws:ResourceTag/kubernetes.io/service-name": "false"}}
                  }
                ]
              }
          - !Ref AWS::NoValue
        - !If
          - DeregistersFromOwn
          - PolicyName: deregister # The AWS Load Balancer Controller writes a fifth tag.
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [
                  {
                    "Effect": "Allow",
                    "Action": ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets"],
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*",
                    "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets"],
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*",
                    "Condition": {"Null": {"aws:ResourceTag/sigs.k8s.io/cluster-api-provider-aws/cluster/${ClusterName}": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets"],
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*",
                    "Condition": {"StringEquals": {"aws:ResourceTag/eks:cluster-name": "${ClusterName}"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets"],
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*",
                    "Condition": {"StringEquals": {"aws:ResourceTag/KubernetesCluster": "${ClusterName}"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets"],
                    "Resource": "arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:*",
                    "Condition": {"StringEquals": {"aws:ResourceTag/elbv2.k8s.aws/cluster": "${ClusterName}"}}
                  }
                ]
              }
          - !Ref AWS::NoValue
        # One policy has all three actions, since IAM allows a role only 10,240 characters of inline policies.
        - !If
          - Replaces
          - PolicyName: hooks-and-replacements
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:TerminateInstanceInAutoScalingGroup"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"Null": {"autoscaling:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:TerminateInstanceInAutoScalingGroup"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"Null": {"autoscaling:ResourceTag/sigs.k8s.io/cluster-api-provider-aws/cluster/${ClusterName}": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:TerminateInstanceInAutoScalingGroup"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"StringEquals": {"autoscaling:ResourceTag/eks:cluster-name": "${ClusterName}"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:TerminateInstanceInAutoScalingGroup"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"StringEquals": {"autoscaling:ResourceTag/KubernetesCluster": "${ClusterName}"}}
                  }
                ]
              }
          - PolicyName: hooks
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"Null": {"autoscaling:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"Null": {"autoscaling:ResourceTag/sigs.k8s.io/cluster-api-provider-aws/cluster/${ClusterName}": "false"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"StringEquals": {"autoscaling:ResourceTag/eks:cluster-name": "${ClusterName}"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
                    "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                    "Condition": {"StringEquals": {"autoscaling:ResourceTag/KubernetesCluster": "${ClusterName}"}}
                  }
                ]
              }
        - !If
          - SendsCommands
          - PolicyName: commands
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [
                  {
                    "Effect": "Allow",
                    "Action": "ssm:SendCommand",
                    "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                    "Condition": {"StringLike": {"ssm:resourceTag/kubernetes.io/cluster/${ClusterName}": "*"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": "ssm:SendCommand",
                    "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                    "Condition": {"StringLike": {"ssm:resourceTag/sigs.k8s.io/cluster-api-provider-aws/cluster/${ClusterName}": "*"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": "ssm:SendCommand",
                    "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                    "Condition": {"StringEquals": {"ssm:resourceTag/eks:cluster-name": "${ClusterName}"}}
                  },
                  {
                    "Effect": "Allow",
                    "Action": "ssm:SendCommand",
                    "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                    "Condition": {"StringEquals": {"ssm:resourceTag/KubernetesCluster": "${ClusterName}"}}
                  }
                ]
              }
          - !Ref AWS::NoValue

  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MakesAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      KubernetesGroups: [offramp]

  Bucket:
    Type: AWS::S3::Bucket
    Condition: MakesBucket
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasBucketKey
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault:
                SSEAlgorithm: aws:kms
                KMSMasterKeyID: !Ref BucketKmsKeyArn
            - ServerSideEncryptionByDefault:
                SSEAlgorithm: AES256
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          # Each invocation uploads the binary anew.
          - Id: route-purge
            Status: Enabled
            Prefix: route-purge/
            ExpirationInDays: 1
          - Id: history
            Status: Enabled
            Prefix: history/
            ExpirationInDays: !Ref HistoryDays
          - Id: plans
            Status: Enabled
            Prefix: plans/
            ExpirationInDays: !Ref HistoryDays
          # No hook lasts longer than two days. This takes the records that no release could read.
          - Id: active
            Status: Enabled
            Prefix: active/
            ExpirationInDays: 7

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: MakesBucket
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool:
                aws:SecureTransport: "false"

  # No alarm has OKActions, since CloudWatch would run them for each new alarm. EventBridge's default bus gets every change of state.
  FailedDepartureAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-failed-departure
      AlarmDescription: An instance left with work undone, or was abandoned. See failed-departure in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: FailedDepartures
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # One data point in three minutes is enough, so that a hand-over does not clear it.
  BlockedDrainAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-blocked-drain
      AlarmDescription: A blocked pod is running out of time. `offramp hold` stops its clock. See blocked-drain in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: SecondsLeft
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Minimum
      Period: 60
      EvaluationPeriods: 3
      DatapointsToAlarm: 1
      ComparisonOperator: LessThanThreshold
      Threshold: !Ref BlockedWarningSeconds
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StalledDrainAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-stalled-drain
      AlarmDescription: A drain is blocked, and nothing has moved for seven minutes. See stalled-drain in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: SecondsStalled
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 420
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StuckInstanceAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-stuck-instance
      AlarmDescription: Instances are only being kept alive, since the bucket fails or a departure keeps crashing the function. See stuck-instance in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: InstancesStuck
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # An instance refresh refuses to start on an alarm that lacks data, so missing data must count as good.
  ForcedPodAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-forced-pod
      AlarmDescription: A pod was deleted past its PodDisruptionBudget or annotation. See forced-pod in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: PodsForcedByTimeout
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 15
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  WorkloadHarmedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-workload-harmed
      AlarmDescription: A departure has left a workload short of pods, or has cut a job off. See workload-harmed in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: WorkloadsHarmed
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  LaunchTimeoutAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HoldsLaunches
    Properties:
      AlarmName: !Sub ${AWS::StackName}-launch-timeout
      AlarmDescription: A new instance's Node was not ready in time. See launch-timeout in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: LaunchTimeouts
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 15
      DatapointsToAlarm: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  GroupWithoutHookAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-group-without-hook
      AlarmDescription: A group of the cluster lacks the hook, so its instances go undrained. See group-without-hook in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: GroupsWithoutHook
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Maximum
      Period: 600
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # A new alarm finds no tick in the minutes before it was made, and goes off. So it notifies only through TickStoppedNotification.
  TickStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    # SAM makes this resource for the event Tick. Until it exists, the schedule can't invoke the function.
    DependsOn: FunctionTickPermission
    Properties:
      AlarmName: !Sub ${AWS::StackName}-tick-stopped
      AlarmDescription: Nothing resumes departures, or finds those whose events were lost. See tick-stopped in offramp's docs/troubleshooting.md.
      Namespace: offramp
      MetricName: Ticks
      Dimensions:
        - Name: Cluster
          Value: !Ref ClusterName
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching

  TickStoppedNotification:
    Type: AWS::CloudWatch::CompositeAlarm
    Condition: Notifies
    Properties:
      AlarmName: !Sub ${AWS::StackName}-tick-stopped-notification
      AlarmDescription: Nothing resumes departures, or finds those whose events were lost. See tick-stopped in offramp's docs/troubleshooting.md.
      AlarmRule: !Sub ALARM("${TickStoppedAlarm}")
      # It notifies only if it is still in alarm after the wait, which outlasts the time to count a first tick.
      # CloudWatch offers that wait only with a suppressor. This one is in alarm only while the function runs, and has notified already.
      ActionsSuppressor: !Ref BlockedDrainAlarm
      ActionsSuppressorWaitPeriod: 300
      ActionsSuppressorExtensionPeriod: 60
      AlarmActions: [!Ref AlarmTopicArn]

  FailedInvocationsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-failed-invocations
      AlarmDescription: Lambda has given up on an event. See failed-invocations in offramp's docs/troubleshooting.md.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - Name: QueueName
          Value: !GetAtt FailedInvocations.QueueName
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notifies, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: MakesDashboard
    Properties:
      # Dashboards are global, and a stack's name is unique only in its region.
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {
          "widgets": [
            {"type": "alarm", "width": 24, "height": 3, "properties": {"title": "Alarms", "alarms": [
              "${FailedDepartureAlarm.Arn}",
              "${BlockedDrainAlarm.Arn}",
              "${StalledDrainAlarm.Arn}",
              "${StuckInstanceAlarm.Arn}",
              "${ForcedPodAlarm.Arn}",
              "${WorkloadHarmedAlarm.Arn}",
              "${GroupWithoutHookAlarm.Arn}",
              "${TickStoppedAlarm.Arn}",
              "${FailedInvocationsAlarm.Arn}"
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Departures", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["offramp", "Departures", "Cluster", "${ClusterName}", "Result", "CONTINUE"],
              ["offramp", "Departures", "Cluster", "${ClusterName}", "Result", "ABANDON"],
              ["offramp", "Departures", "Cluster", "${ClusterName}", "Result", "INTERRUPTED"],
              ["offramp", "Departures", "Cluster", "${ClusterName}", "Result", "CLOSED"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Failures and harm", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["offramp", "FailedDepartures", "Cluster", "${ClusterName}"],
              ["offramp", "FailedPurges", "Cluster", "${ClusterName}"],
              ["offramp", "PodsForced", "Cluster", "${ClusterName}"],
              ["offramp", "PodsForcedByTimeout", "Cluster", "${ClusterName}"],
              ["offramp", "WorkloadsHarmed", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Seconds a step, at most", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "cordon"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "pre-drain"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "drain"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "volumes"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "balancers"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "pre-terminate"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "purge"],
              ["offramp", "StepSeconds", "Cluster", "${ClusterName}", "Step", "complete"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Pods blocked", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["offramp", "PodsBlocked", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Seconds left for a blocked pod", "region": "${AWS::Region}", "stat": "Minimum", "period": 60, "metrics": [
              ["offramp", "SecondsLeft", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Seconds since a block moved", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["offramp", "SecondsStalled", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Instances stuck", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
              ["offramp", "InstancesStuck", "Cluster", "${ClusterName}", "Cause", "BucketFails"],
              ["offramp", "InstancesStuck", "Cluster", "${ClusterName}", "Cause", "KeepsCrashing"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Routes purged", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["offramp", "RoutesPurged", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Seconds a launch, at most", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
              ["offramp", "LaunchSeconds", "Cluster", "${ClusterName}", "Result", "CONTINUE"],
              ["offramp", "LaunchSeconds", "Cluster", "${ClusterName}", "Result", "ABANDON"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Launches that timed out", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["offramp", "LaunchTimeouts", "Cluster", "${ClusterName}", "Cause", "NoNode"],
              ["offramp", "LaunchTimeouts", "Cluster", "${ClusterName}", "Cause", "NodeNotReady"],
              ["offramp", "LaunchTimeouts", "Cluster", "${ClusterName}", "Cause", "StartupTaint"],
              ["offramp", "LaunchTimeouts", "Cluster", "${ClusterName}", "Cause", "DaemonSetNotReady"],
              ["offramp", "LaunchTimeouts", "Cluster", "${ClusterName}", "Cause", "MissingResource"],
              ["offramp", "LaunchTimeouts", "Cluster", "${ClusterName}", "Cause", "Unknown"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Failed notifications", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["offramp", "FailedNotifications", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Ticks in five minutes", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
              ["offramp", "Ticks", "Cluster", "${ClusterName}"]
            ]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {"title": "Groups without the hook", "region": "${AWS::Region}", "stat": "Maximum", "period": 600, "metrics": [
              ["offramp", "GroupsWithoutHook", "Cluster", "${ClusterName}"]
            ]}}
          ]
        }

  # A change replaces the document. With UpdateMethod NewVersion, the role could still send the older versions.
  RoutePurgeDocument:
    Type: AWS::SSM::Document
    Condition: Purges
    Properties:
      DocumentType: Command
      TargetType: /AWS::EC2::Instance
      # This is ssmdoc/document.yaml, with the digests of the route-purge that is in the function's package.
      Content:
        Fn::Transform:
          Name: AWS::Include
          Parameters:
            # hack/dist rewrites the next line. `sam build` writes the file, and `sam deploy` uploads it.
            Location: .aws-sam/build/Function/route-purge.yaml

Outputs:
  FunctionName:
    Value: !Ref Function
  RoleArn:
    Description: The role that the cluster must put in the group offramp.
    Value: !If [MakesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
  LogGroup:
    Value: !Ref Logs
  FailedInvocationsQueue:
    Description: Where events go that the function failed on three times.
    Value: !Ref FailedInvocations
  ForcedPodAlarmName:
    Description: Name it in an instance refresh's AlarmSpecification, and the refresh stops when a pod is forced.
    Value: !Ref ForcedPodAlarm
  LaunchTimeoutAlarmName:
    Condition: HoldsLaunches
    Description: Name it there too, and the refresh stops when a new instance's Node is not ready in time.
    Value: !Ref LaunchTimeoutAlarm
  BucketName:
    Value: !If [MakesBucket, !Ref Bucket, !Ref StateBucket]
  DocumentName:
    Condition: Purges
    Value: !Ref RoutePurgeDocument
