image:
  # Build it from the project's Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
imagePullSecrets: []

replicas: 2

# Where callers reach the gateway, for its cards. The Service's own address, if empty.
publicUrl: ""

# The name of a Secret with the keys `database-url`, `secret-key` and `admin-token`.
secret: ""

# Secrets whose keys become variables, which the settings can name as `env:NAME`.
envFromSecrets: []

# The settings file, in TOML. A change replaces the pods, one at a time.
settings: ""

# How long open calls may go on when a pod stops.
drainSeconds: 25
# How long a pod that is to stop still takes connections, while it is taken out of the Service.
preStopSeconds: 5

service:
  type: ClusterIP
  port: 80

resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 1Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
