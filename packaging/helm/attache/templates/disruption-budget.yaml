apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "attache.name" . }}
  labels: {{- include "attache.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "attache.selector" . | nindent 6 }}
