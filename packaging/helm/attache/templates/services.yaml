apiVersion: v1
kind: Service
metadata:
  name: {{ include "attache.name" . }}
  labels: {{- include "attache.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "attache.selector" . | nindent 4 }}
  ports:
    - name: calls
      port: {{ .Values.service.port }}
      targetPort: calls
---
# The console, the admin API and the metrics stay inside the cluster, whatever the type above is.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "attache.name" . }}-admin
  labels: {{- include "attache.labels" . | nindent 4 }}
spec:
  selector: {{- include "attache.selector" . | nindent 4 }}
  ports:
    - name: admin
      port: 7701
      targetPort: admin
