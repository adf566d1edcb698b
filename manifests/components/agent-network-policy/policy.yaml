apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trimtab-agent
  namespace: trimtab-agent
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: trimtab-agent
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: trimtab-system}}
          podSelector: {matchLabels: {app.kubernetes.io/name: trimtab-operator}}
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
        - namespaceSelector: {matchLabels: {trimtab.io/monitoring: "true"}}
