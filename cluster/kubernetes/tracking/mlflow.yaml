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
      labels: {cxr/role: mlflow}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # the service would set MLFLOW_PORT to a URL, which MLflow reads as its own setting
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: cxr-curriculum
          command: [mlflow, server, --app-name=basic-auth, --host=0.0.0.0, --port=5000, --workers=2]
          envFrom:
            - configMapRef: {name: mlflow}
            - secretRef: {name: mlflow-credentials}
          ports: [{containerPort: 5000}]
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: auth, mountPath: /etc/mlflow, readOnly: true}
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
