apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "attache.name" . }}
  labels: {{- include "attache.labels" . | nindent 4 }}
data:
  attache.toml: {{ .Values.settings | quote }}
