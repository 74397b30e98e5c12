{{- $claims := .Values.claims }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: {{ quote $claims.storageClass }}}
provisioner: csi.stokefs
reclaimPolicy: {{ $claims.reclaimPolicy }}
allowVolumeExpansion: true
{{- with $claims.replicas }}
parameters: {replicas: {{ quote . }}}
{{- end }}
---
{{ include "stokefs.account" (list . "stokefs-provisioner") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: stokefs-provisioner}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [stokefs-grant], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stokefs-provisioner}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "stokefs.labels" "provisioner" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stokefs.labels" "provisioner" | nindent 8 }}
    spec:
      {{- include "stokefs.placement" (list . $claims) | nindent 6 }}
      serviceAccountName: stokefs-provisioner
      containers:
        - name: provisioner
          {{- include "stokefs.image" . | nindent 10 }}
          command:
            - stokefs-csi
            - provisioner
            - {{ printf "--meta=%s" (include "stokefs.metas" .) | quote }}
            {{- if $claims.drainVolume }}
            - --drain-root=/drain
            {{- end }}
          env: [{name: AWS_ENDPOINT_URL, value: {{ quote $claims.s3Endpoint }}}]
          # It is ready while it can watch claims. A liveness probe would end their drainers.
          readinessProbe:
            exec: {command: [test, -e, /var/tmp/ready]}
            periodSeconds: 3
            timeoutSeconds: 10
          # It is root, so that drained and restored files keep their owners.
          {{- include "stokefs.confined" (list "CHOWN" "DAC_OVERRIDE" "FOWNER") | nindent 10 }}
          resources: {{ toJson $claims.resources }}
          volumeMounts:
            - {name: temporary, mountPath: /var/tmp}
            {{- if $claims.drainVolume }}
            - {name: drain, mountPath: /drain}
            {{- end }}
      volumes:
        - {name: temporary, emptyDir: {medium: Memory}}  # It holds grants.
        {{- with $claims.drainVolume }}
        - {{ merge (dict "name" "drain") . | toJson }}
        {{- end }}
