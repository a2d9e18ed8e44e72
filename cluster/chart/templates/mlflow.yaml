{{- define "cxr.mlflowEnv" -}}
MLFLOW_ARTIFACTS_DESTINATION: {{ quote .Values.tracking.artifacts }}
{{- $service := printf "mlflow.%s.svc" .Release.Namespace }}
{{- $hosts := list "mlflow:5000" (print $service ":5000") (print $service ".cluster.local:5000") "localhost:5000" "127.0.0.1:5000" }}
MLFLOW_SERVER_ALLOWED_HOSTS: {{ concat $hosts .Values.tracking.hosts | join "," | quote }}
# PostgreSQL's client reads the host, user and password from PG variables, so no address holds a secret.
MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2:///mlflow
PGHOST: {{ .Values.tracking.postgres.host | default "postgres" | quote }}
PGUSER: mlflow
MLFLOW_AUTH_CONFIG_PATH: /mnt/mlflow/auth.ini
# Each of these would call outside addresses.
MLFLOW_DISABLE_TELEMETRY: "true"
MLFLOW_MODEL_CATALOG_URI: ""
MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
MLFLOW_ENABLE_AI_GATEWAY: "false"
{{- end }}

{{- define "cxr.mlflowContainer" -}}
image: {{ include "cxr.image" . }}
securityContext: {{ include "cxr.unprivileged" . }}
env:
  {{- include "cxr.env" (list (include "cxr.mlflowEnv" . | fromYaml) .Values.tracking.env) | indent 2 }}
envFrom: [{secretRef: {name: {{ quote .Values.secrets.mlflow }}}}]
resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {memory: 4Gi}
volumeMounts: [{name: auth, mountPath: /mnt/mlflow, readOnly: true}]
{{- end }}

{{- if .Values.tracking.install }}
{{- $_ := required "tracking.artifacts: name a bucket, as in s3://cxr-mlflow" .Values.tracking.artifacts }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mlflow
  annotations: {{ toJson .Values.tracking.serviceAccountAnnotations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mlflow-auth
data:
  auth.ini: |
    [mlflow]
    database_uri = postgresql+psycopg2:///mlflow
    admin_username = admin
    # Whoever can log in may read every experiment, and change only their own.
    default_permission = READ
    # Otherwise each call hashes the password again.
    auth_cache_ttl_seconds = 60
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate}  # two versions must not share the database
  selector:
    matchLabels: {cxr/role: mlflow}
  template:
    metadata:
      labels: {{ merge (dict "cxr/role" "mlflow") .Values.podLabels | toJson }}
    spec:
      {{- include "cxr.podBasics" . | nindent 6 }}
      serviceAccountName: mlflow
      automountServiceAccountToken: false
      initContainers:
        - name: upgrade  # a newer server refuses an older one's database
          command: [mlflow, db, upgrade, $(MLFLOW_BACKEND_STORE_URI)]
          {{- include "cxr.mlflowContainer" . | nindent 10 }}
      containers:
        - name: mlflow
          command: [mlflow, server, --app-name=basic-auth, --host=0.0.0.0, --port=5000, --workers=2]
          {{- include "cxr.mlflowContainer" . | nindent 10 }}
          ports: [{containerPort: 5000}]
          readinessProbe:
            httpGet: {path: /health, port: 5000}
      volumes:
        - {name: auth, configMap: {name: mlflow-auth}}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  type: ClusterIP
  selector: {cxr/role: mlflow}
  ports: [{port: 5000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {cxr/role: mlflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {cxr/role: ray}
      ports: [{port: 5000}]
{{- end }}
