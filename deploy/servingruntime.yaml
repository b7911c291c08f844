# Kiln as a KServe runtime for ONNX models. docs/serve.md shows how to use it.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: kiln
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions:
    - v2
  containers:
    - name: kserve-container
      image: kiln:replace # where you pushed the image of deploy/Dockerfile
      args:
        - "{{.Name}}=/mnt/models"
        # With --timeout, this fits the 30 seconds that Kubernetes gives a pod to stop.
        - --drain-delay=5s
        - --timeout=20s
      ports:
        - containerPort: 8080
          protocol: TCP
      # The port opens before the model loads, so the default probe, by TCP, would pass too early.
      readinessProbe:
        httpGet:
          path: /v2/health/ready
          port: 8080
      resources:
        requests:
          cpu: "2"
          memory: 2Gi
        limits:
          cpu: "2"
          memory: 2Gi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        readOnlyRootFilesystem: true
        runAsNonRoot: true
