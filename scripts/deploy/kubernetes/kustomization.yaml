# Set the image and the settings here, make the secret that aenv-deploy(7) describes, then: kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: aenv
resources: [namespace.yaml, node-account.yaml, node.yaml, gateway.yaml]
images:
  - {name: aenv, newName: registry.example/aenv, newTag: latest}
configMapGenerator:
  # Any setting of aenv-config(5). A change rolls the pods.
  - name: aenv
    literals:
      - AENV_ETCD=https://etcd.example:2379
      - AENV_ETCD_CA=/etc/aenv/etcd/ca.crt
      - AENV_ETCD_CERT=/etc/aenv/etcd/tls.crt
      - AENV_ETCD_KEY=/etc/aenv/etcd/tls.key
      - AENV_REPOSITORY=s3://example/aenv
      # The names under which clients reach the gateways, for the certificate that those make.
      - AENV_TLS_NAME=aenv-gateway,aenv-gateway.aenv,aenv-gateway.aenv.svc,aenv-gateway.aenv.svc.cluster.local
