# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, service.yaml]
labels:
  - pairs: {app.kubernetes.io/name: demur}
    includeSelectors: true
images:
  - {name: demur, newName: demur, newTag: local}  # where you pushed it
configMapGenerator:
  - name: demur
    literals:  # any DEMUR_* setting. Keys and the database's URL go in a Secret named demur.
      - DEMUR_REQUEST_TIMEOUT_SECONDS=30
