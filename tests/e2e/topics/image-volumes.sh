# shellcheck shell=bash
# The helper comes from an image volume, under containerd 2. Verdicts are for: company, image, stranger.

new_namespace
pod app "$(container app distroless /probe)" | injected --pod-features image-volumes | k create -f - >/dev/null
expect "a pod trusts the CA through an image volume" "trusted trusted refused" "$(output app)"
expect "its one init container has the app's image" "$(image distroless)" "$(field pod/app '.spec.initContainers[*].image')"
