# A line for each file of the pod's projected volumes: the volume's number among them, the path, and base64.
.items as $objects
| [$objects[] | select(.kind == "Pod") | .spec.volumes[] | .projected // empty]
| to_entries[] | .key as $volume | .value.sources[].configMap | .name as $name
| ($objects[] | select(.metadata.name == $name) | (.data | map_values(@base64)) + .binaryData) as $files
| (.items // ($files | keys | map({key: ., path: .})))[]
| "\($volume) \(.path) \($files[.key])"
