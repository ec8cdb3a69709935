# Values whose meaning depends on how they are written.
apiVersion: v1
kind: ConfigMap
metadata: {name: awkward}
data:
  script: |
    echo "---"
     --- not a marker

  mode: "0644" # stays a string
---
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata:
    name: awkward
    labels: &labels {app: awkward}
    annotations:
      <<: *labels
      empty: ""
  spec:
    enableServiceLinks: no
    containers:
    - name: app
      image: app:1
      env:
      envFrom: [{configMapRef: {name: awkward}}]
      args: ["yes", "No", "on", "OFF", "y", "n", "~", "null", "", "0644", "0o17", "0x1f", "0b1", "1_000", "1e3", "+1", ".5",
        "1.", ".inf", ".NaN", "12:30", "1:2:3", "2026-01-01", "2026-01-01T00:00:00Z", "<<", "=", "- a", "a: b", "a #b", "*a",
        "&a", "!a", "%a", "@a", "`a", "---", "...", " lead", "trail ", "a\tb", "a\n", "a\n\n", "\n a", " a\nb", "a \nb", "a\r\nb",
        "\e[0m", "é\u2028\u0085\u00a0\ufeff", "'", "\"", "\\", "{}", "[a]", 2026-01-01, 12:30, 1.2.3, inf, nan, Infinity,
        "a long line  with two spaces that a writer may want to fold, since it goes on and on past any usual width  and on"]
    volumes:
    - name: own
      configMap: {name: awkward, defaultMode: 0644, optional: yes}
