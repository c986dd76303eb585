package v1beta1

// Reasons why a request for maintenance has not started. A request also waits with the reasons why
// a state store cannot be used or a node cannot be rendered.
const (
	WaitClusterPausedReason     = "ClusterPaused"
	WaitMachinePausedReason     = "MachinePaused"
	WaitDeploymentPausedReason  = "MachineDeploymentPaused"
	WaitPolicyPausedReason      = "PolicyPaused"
	WaitPolicyInvalidReason     = "PolicyInvalid"
	WaitRolloutHaltedReason     = "RolloutHalted"
	WaitWindowClosedReason      = "WindowClosed"
	WaitMaxUnavailableReason    = "MaxUnavailableReached"
	WaitFailureDomainReason     = "FailureDomainLimitReached"
	WaitNodeNotReportingReason  = "NodeNotReporting"
	WaitNodeModifiedReason      = "NodeModified"
	WaitForNodeReason           = "WaitingForNode"
	WaitForDriftStatusReason    = "WaitingForDriftStatus"
	WaitReplacementNeededReason = "ReplacementNeeded"
	WaitForPreflightReason      = "WaitingForPreflight"
	WaitForPackageCatalogReason = "WaitingForPackageCatalog"
	WaitForCanaryReason         = "WaitingForCanary"
	WaitForApprovalReason       = "WaitingForApproval"
	WaitTargetChangedReason     = "TargetChanged"
)

// Reasons why a request waits for what kOps or Karpenter runs.
const (
	WaitForEnrollmentReason         = "WaitingForEnrollment"
	WaitReplacementScheduledReason  = "ReplacementScheduled"
	WaitControlPlaneExclusiveReason = "ControlPlaneExclusive"
	WaitControlPlaneUnhealthyReason = "ControlPlaneUnhealthy"
	WaitOptInRequiredReason         = "OptInRequired"
)

// Reasons why a policy's gate keeps a request from starting, or a run from going on.
const (
	WaitBlockingPodsReason   = "BlockingPods"
	WaitAlertsFiringReason   = "AlertsFiring"
	WaitGateUnreadableReason = "GateUnreadable"
	WaitForChecksReason      = "WaitingForChecks"
)

// Reasons why a run stays in its phase. A request that has not started may have the first two as well.
const (
	WaitForAgentReason         = "WaitingForAgent"
	WaitAPIErrorReason         = "APIError"
	WaitForCordonReason        = "WaitingForCordon"
	WaitForLoadBalancersReason = "WaitingForLoadBalancers"
	WaitForPodsReason          = "WaitingForPodsToLeave"
	WaitEvictionReason         = "EvictionBlocked"
	WaitForNodeStatusReason    = "WaitingForNodeStatus"
	WaitForWorkloadsReason     = "WaitingForWorkloads"
	WaitSoakingReason          = "Soaking"
	WaitForCleanupReason       = "WaitingForCleanup"
)
