---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
  name: kopspackagebundles.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: KopsPackageBundle
    listKind: KopsPackageBundleList
    plural: kopspackagebundles
    shortNames:
    - kpb
    singular: kopspackagebundle
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.series
      name: Series
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: |-
          KopsPackageBundle is an immutable catalog of node software. To activate it for a cluster, name it in the
          spec.packageBundleName of a KopsManagedControlPlane in the same namespace.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: spec is the catalog.
            properties:
              packages:
                description: packages lists the packages that a KopsPackage can install
                  from this bundle.
                items:
                  description: BundlePackage is a piece of software in all its versions.
                  properties:
                    name:
                      description: name is the name of the package, which a KopsPackage
                        gives as its packageName.
                      maxLength: 53
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: 'the agent reports a component of this name itself:
                          choose another'
                        rule: '!(self in [''agent'', ''containerd'', ''kubelet'',
                          ''nodeup'', ''runc''])'
                    versions:
                      description: versions lists the versions of the package, in
                        any order.
                      items:
                        description: PackageVersion is one version of a package.
                        properties:
                          artifacts:
                            description: |-
                              artifacts are files and archives to download. If any of them names an architecture, this version supports only the
                              architectures that are named.
                            items:
                              description: PackageArtifact is a file or an archive
                                to download.
                              properties:
                                architecture:
                                  description: architecture limits the artifact to
                                    nodes of one architecture. By default all nodes
                                    get it.
                                  enum:
                                  - amd64
                                  - arm64
                                  type: string
                                archive:
                                  description: archive says how to unpack the download.
                                    Without it, the download is installed as a single
                                    file.
                                  properties:
                                    format:
                                      description: format is the format of the archive.
                                      enum:
                                      - tar
                                      - tar.gz
                                      - zip
                                      type: string
                                    maxBytes:
                                      description: maxBytes is the limit on the total
                                        size of the unpacked files.
                                      format: int64
                                      maximum: 17179869184
                                      minimum: 1
                                      type: integer
                                    stripComponents:
                                      description: stripComponents is how many leading
                                        directories to remove from each path in the
                                        archive.
                                      format: int32
                                      maximum: 16
                                      minimum: 0
                                      type: integer
                                  required:
                                  - format
                                  - maxBytes
                                  type: object
                                mode:
                                  description: mode is the permissions of the downloaded
                                    file, in octal. The default is "0755".
                                  pattern: ^[0-7]{3,4}$
                                  type: string
                                path:
                                  description: path is where the file is written on
                                    the node, or the directory into which the archive
                                    is unpacked.
                                  maxLength: 512
                                  pattern: ^(/\.?[-A-Za-z0-9_@+:][-A-Za-z0-9_@+:.]*)+$
                                  type: string
                                sha256:
                                  description: sha256 is the digest, in hex, of the
                                    file as it is downloaded.
                                  pattern: ^[0-9a-fA-F]{64}$
                                  type: string
                                urls:
                                  description: urls are mirrors, tried in order.
                                  items:
                                    maxLength: 1024
                                    pattern: ^https?://[^\s]+$
                                    type: string
                                  maxItems: 8
                                  minItems: 1
                                  type: array
                                  x-kubernetes-list-type: atomic
                              required:
                              - path
                              - sha256
                              - urls
                              type: object
                              x-kubernetes-validations:
                              - message: 'an archive holds its own modes: leave mode
                                  out'
                                rule: '!has(self.mode) || !has(self.archive)'
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          disruption:
                            description: disruption is what it takes to install, change
                              or remove this version. The default is Drain.
                            enum:
                            - None
                            - Drain
                            - Reboot
                            type: string
                          files:
                            description: files are text files to write on the node.
                              They are owned by root.
                            items:
                              description: PackageFile is a file whose text is in
                                the bundle.
                              properties:
                                architecture:
                                  description: architecture limits the file to nodes
                                    of one architecture. By default all nodes get
                                    it.
                                  enum:
                                  - amd64
                                  - arm64
                                  type: string
                                content:
                                  description: content is the content of the file,
                                    which is written exactly as given.
                                  maxLength: 65536
                                  type: string
                                mode:
                                  description: mode is the file's permissions, in
                                    octal. The default is "0644".
                                  pattern: ^[0-7]{3,4}$
                                  type: string
                                path:
                                  description: path is the absolute path of the file
                                    on the node.
                                  maxLength: 512
                                  pattern: ^(/\.?[-A-Za-z0-9_@+:][-A-Za-z0-9_@+:.]*)+$
                                  type: string
                                template:
                                  description: |-
                                    template is the content of the file, with placeholders that are replaced by values: {{ values.NAME }}, {{ values.NAME |
                                    json }} and {{ values.NAME | shell }}. A file in one of systemd's directories cannot be a template.
                                  maxLength: 65536
                                  type: string
                              required:
                              - path
                              type: object
                              x-kubernetes-validations:
                              - message: set content or template, not both
                                rule: '!has(self.content) || !has(self.template)'
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          health:
                            description: health is a command that checks the package
                              after the units start. It is repeated until it succeeds
                              or times out.
                            properties:
                              run:
                                description: run is a script that bash runs as root,
                                  with errexit, nounset and pipefail. It is never
                                  a template.
                                maxLength: 16384
                                minLength: 1
                                pattern: ^[^\x00]*$
                                type: string
                              timeoutSeconds:
                                description: timeoutSeconds is how long the command
                                  may take. The default is 60.
                                format: int32
                                maximum: 600
                                minimum: 1
                                type: integer
                            required:
                            - run
                            type: object
                          install:
                            description: |-
                              install is a command that runs after the files are written and before the units start. It runs again at each change, and
                              when a rollback returns to this version.
                            properties:
                              run:
                                description: run is a script that bash runs as root,
                                  with errexit, nounset and pipefail. It is never
                                  a template.
                                maxLength: 16384
                                minLength: 1
                                pattern: ^[^\x00]*$
                                type: string
                              timeoutSeconds:
                                description: timeoutSeconds is how long the command
                                  may take. The default is 60.
                                format: int32
                                maximum: 600
                                minimum: 1
                                type: integer
                            required:
                            - run
                            type: object
                          kubernetes:
                            description: kubernetes is the range of kubelet versions
                              that this version of the package supports.
                            properties:
                              max:
                                description: max is the newest supported minor version
                                  of Kubernetes, including all of its patch releases.
                                pattern: ^1\.(0|[1-9][0-9]{0,2})$
                                type: string
                              min:
                                description: min is the oldest supported minor version
                                  of Kubernetes, such as "1.33".
                                pattern: ^1\.(0|[1-9][0-9]{0,2})$
                                type: string
                            type: object
                          requires:
                            description: requires names the packages that must be
                              on the node first. Each needs a KopsPackage.
                            items:
                              description: PackageRequirement is a package that another
                                needs.
                              properties:
                                minVersion:
                                  description: minVersion is the oldest acceptable
                                    version of the required package.
                                  maxLength: 63
                                  pattern: ^(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}(-(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*)(\.(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*))*)?$
                                  type: string
                                name:
                                  description: name is the name of the required package.
                                  maxLength: 53
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                  type: string
                              required:
                              - name
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          uninstall:
                            description: |-
                              uninstall is a command that runs when the package is removed from the node, after the units stop and before the files
                              are deleted.
                            properties:
                              run:
                                description: run is a script that bash runs as root,
                                  with errexit, nounset and pipefail. It is never
                                  a template.
                                maxLength: 16384
                                minLength: 1
                                pattern: ^[^\x00]*$
                                type: string
                              timeoutSeconds:
                                description: timeoutSeconds is how long the command
                                  may take. The default is 60.
                                format: int32
                                maximum: 600
                                minimum: 1
                                type: integer
                            required:
                            - run
                            type: object
                          units:
                            description: units are systemd units. They are written
                              to /etc/systemd/system, started in this order and stopped
                              in reverse order.
                            items:
                              description: PackageUnit is a systemd unit.
                              properties:
                                architecture:
                                  description: architecture limits the unit to nodes
                                    of one architecture. By default all nodes get
                                    it.
                                  enum:
                                  - amd64
                                  - arm64
                                  type: string
                                content:
                                  description: 'content is the unit file. It is never
                                    a template: give it values through an EnvironmentFile.'
                                  maxLength: 16384
                                  minLength: 1
                                  type: string
                                name:
                                  description: name is the name of the unit, such
                                    as exporter.service.
                                  maxLength: 128
                                  pattern: ^[A-Za-z0-9][-A-Za-z0-9_.@]*\.(service|socket|timer|path|mount|slice|target)$
                                  type: string
                                start:
                                  description: start says whether the unit is enabled
                                    and started, after which it must stay active.
                                    The default is true.
                                  type: boolean
                              required:
                              - content
                              - name
                              type: object
                            maxItems: 16
                            type: array
                            x-kubernetes-list-type: atomic
                          values:
                            description: values declares the values that a KopsPackage
                              may set for this version's templates.
                            items:
                              description: PackageValue declares a value for the templates.
                              properties:
                                default:
                                  description: default is the value to use if the
                                    KopsPackage sets none. Without a default, the
                                    KopsPackage must set the value.
                                  maxLength: 1024
                                  pattern: ^[^\p{Cc}\p{Zl}\p{Zp}]*$
                                  type: string
                                name:
                                  description: name is the key in a KopsPackage's
                                    values.
                                  pattern: ^[A-Za-z][A-Za-z0-9_]{0,62}$
                                  type: string
                                pattern:
                                  description: pattern is an RE2 regular expression
                                    that the whole value must match. The default allows
                                    letters, digits and _.,:/@=+-
                                  maxLength: 256
                                  type: string
                              required:
                              - name
                              type: object
                            maxItems: 64
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                          version:
                            description: version is the semantic version of the package.
                              A pre-release is never chosen as the latest version.
                            maxLength: 63
                            pattern: ^(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}(-(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*)(\.(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*))*)?$
                            type: string
                        required:
                        - version
                        type: object
                      maxItems: 32
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - version
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - versions
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              series:
                description: |-
                  series groups bundles that are releases of the same catalog, so that the manager can report a newer one. All bundles
                  without a series count as one series.
                maxLength: 63
                type: string
              version:
                description: version is the semantic version of the bundle, which
                  orders the bundles of a series.
                maxLength: 63
                pattern: ^(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}(-(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*)(\.(0|[1-9][0-9]{0,17}|[0-9]*[-A-Za-z][-0-9A-Za-z]*))*)?$
                type: string
            required:
            - version
            type: object
            x-kubernetes-validations:
            - message: 'a bundle cannot be changed: make another with a higher version'
              rule: self == oldSelf
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
