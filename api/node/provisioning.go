package node

// VersionManagedAnnotation marks a Machine that had no version and no MachineSet, and so got its
// version from the manager. Removing it makes the version the user's own.
const VersionManagedAnnotation = Prefix + "version-managed"

// LabelsAnnotation holds an instance group's node labels as a JSON object: on a bootstrap Secret
// those that go with its data, and on a Node those that the manager has set.
const LabelsAnnotation = Prefix + "labels"

// FirstBootFailedAnnotation on a Node says which of the postNodeupCommands failed. The user data writes it.
const FirstBootFailedAnnotation = Prefix + "first-boot-failed"
