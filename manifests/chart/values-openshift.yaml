# The namespaces that an OpenShift cluster needs to start, pull images and let you log in.
excludedNamespaces:
  - kube-system
  - openshift-apiserver
  - openshift-authentication
  - openshift-dns
  - openshift-etcd
  - openshift-image-registry
  - openshift-ingress
  - openshift-kube-apiserver
  - openshift-kube-controller-manager
  - openshift-kube-scheduler
  - openshift-machine-api
  - openshift-machine-config-operator
  - openshift-multus
  - openshift-network-operator
  - openshift-oauth-apiserver
  - openshift-ovn-kubernetes
