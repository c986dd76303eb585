package schedule

// NeedsApproval reports whether the policies of the Snapshot's nodes, as one group, have its canary wait for approval.
func NeedsApproval(snapshot *Snapshot) bool {
	return canaryRulesOf(index(snapshot).members...).Approval
}

// Underway reports whether the canary is being tried, or awaits approval.
func (k *Canary) Underway() bool {
	return k.State == CanaryRunning || k.State == CanarySoaking || k.State == CanaryAwaitingApproval
}

// ApprovedOn names the object that takes the canary's approval, as capkops approve does.
func (k *Canary) ApprovedOn() string {
	if k.Group == "" && len(k.Nodes) > 0 {
		return k.Nodes[0].Machine
	}
	return "md/" + k.Group
}
