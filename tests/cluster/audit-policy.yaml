apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["system:serviceaccount:trimtab-system:trimtab-operator"]
    verbs: [create, update, patch, delete]
