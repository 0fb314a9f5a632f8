{{- $secret := required "set `secret` to a Secret with database-url, secret-key and admin-token" .Values.secret }}
{{- $own := printf "http://%s.%s.svc:%v" (include "attache.name" .) .Release.Namespace .Values.service.port }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "attache.name" . }}
  labels: {{- include "attache.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "attache.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "attache.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # Stopping can take 5 s longer than the drain.
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.drainSeconds 10 }}
      # A Service named attache-admin would otherwise set variables that look like settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "attache.selector" . | nindent 14 }}
      containers:
        - name: attache
          image: "{{ required "set image.repository to where you have pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args:
            - serve
            - --config=/etc/attache/attache.toml
            - --data=/data
            - --listen=0.0.0.0:7700
            - --admin-listen=0.0.0.0:7701
            - {{ printf "--public-url=%s" (.Values.publicUrl | default $own) | quote }}
            - --drain={{ .Values.drainSeconds }}s
            # Each upgrade and rollback has a higher one, so its settings win over those of older pods.
            - --settings-revision={{ .Release.Revision }}
          env:
            {{- range list "database-url" "secret-key" "admin-token" }}
            - name: ATTACHE_{{ . | upper | replace "-" "_" }}
              valueFrom:
                secretKeyRef: {name: {{ $secret | quote }}, key: {{ . }}}
            {{- end }}
          {{- with .Values.envFromSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: calls, containerPort: 7700}
            - {name: admin, containerPort: 7701}
          # A migration of the database runs before the gateway answers.
          startupProbe:
            httpGet: {path: /healthz, port: calls}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: calls}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          # Not /readyz, since a restart does not mend a database that is down.
          livenessProbe:
            httpGet: {path: /healthz, port: calls}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.preStopSeconds }}}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/attache, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: settings
          configMap: {name: {{ include "attache.name" . | quote }}}
        - name: data
          emptyDir: {}
