# Checks an image on a real GPU, with your real deployment. docs/cluster.md has the commands.
apiVersion: batch/v1
kind: Job
metadata:
  name: knowngood-check
spec:
  backoffLimit: 0 # A failure is the answer, so it is not tried again.
  activeDeadlineSeconds: 3600
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # A Service named vllm would set VLLM_PORT to an address.
      # Add your engine's nodeSelector, so that this gets the same kind of GPU.
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: check
          image: registry.example/engine-check:TAG # built from image/Dockerfile.check
          args: [--require, gpu, --deployment, /deployment/engine.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
            - name: HF_TOKEN # for a gated model's config.json
              valueFrom:
                secretKeyRef: { name: hf-token, key: token, optional: true }
          resources:
            requests: { cpu: "4", memory: 24Gi }
            limits: { memory: 24Gi, nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: deployment, mountPath: /deployment, readOnly: true }
            - { name: shared-memory, mountPath: /dev/shm }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: deployment, configMap: { name: knowngood-deployment } }
        - { name: shared-memory, emptyDir: { medium: Memory, sizeLimit: 8Gi } }
        - { name: scratch, emptyDir: {} }
