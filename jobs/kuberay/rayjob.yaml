# All of California on a cluster that lasts as long as the job. Needs KubeRay 1.6 or later, the image
# that the Dockerfile here builds, NVIDIA's driver 580 or later, and a volume claim named scdm that holds largest/.
#   kubectl apply -f jobs/kuberay/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: scdm-california
spec:
  # A retry gets a new cluster, and --resume goes on from the checkpoints on the volume.
  entrypoint: >-
    scdm submit /home/ray/scdm-dist/jobs/largest-california.yaml --here --resume
    --set data=/shared/largest --out /shared/results/california
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      # Pods outlast the pauses between a job's commands, while the head reads data.
      idleTimeoutSeconds: 900
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/scdm-dist:0.2.0
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:1"}
              resources:
                limits: {cpu: "8", memory: 48Gi}
              volumeMounts:
                - {name: shared, mountPath: /shared}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: scdm}
    workerGroupSpecs:
      - groupName: gpu
        # The job asks for its workers once it has read the data, and waits for them.
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "16", memory: 96Gi, nvidia.com/gpu: "4"}
