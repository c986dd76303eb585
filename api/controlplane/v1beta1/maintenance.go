package v1beta1

// MaintainingCondition is true while a node is being upgraded or rebooted. It is set on a
// KopsManagedControlPlane, and on a KopsMaintenancePolicy for the Machines that it selects.
const MaintainingCondition = "Maintaining"

// Reasons of the MaintainingCondition.
const (
	// MaintenanceIdleReason says that nothing is asked for.
	MaintenanceIdleReason = "Idle"
	// MaintenanceInProgressReason says that nodes are under maintenance.
	MaintenanceInProgressReason = "InProgress"
	// MaintenanceWaitingReason says that work is asked for and cannot start yet.
	MaintenanceWaitingReason = "Waiting"
	// MaintenancePausedReason says that a pause lets no node start.
	MaintenancePausedReason = "Paused"
	// MaintenanceHaltedReason says that a failure has stopped a rollout.
	MaintenanceHaltedReason = "Halted"
	// MaintenanceNodeBrokenReason says that a node is kept out of service and holds its slot.
	MaintenanceNodeBrokenReason = "NodeBroken"
	// MaintenanceStalledReason says that the manager cannot read the state of maintenance.
	MaintenanceStalledReason = "Stalled"
)
