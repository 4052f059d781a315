# Adds new images to a dataset every night. Set the image, the claim and the two paths, then:
#   kubectl apply -f cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: shardmill-photos
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # An evicted or failed pod's successor resumes from the work that it left in OUT.
      backoffLimit: 2
      activeDeadlineSeconds: 21600
      podFailurePolicy:
        rules:
          # Status 2 means that the command is wrong, which no retry fixes.
          - action: FailJob
            onExitCodes: {operator: In, values: [2]}
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: build
              image: registry.example.com/shardmill:0.1.0
              command: [shardmill]
              # Keep --workers equal to the CPU request: the pod can see all of the node's cores.
              args: [build, /data/photos, /data/datasets/photos, --append, --json, --workers=2]
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: photos}
