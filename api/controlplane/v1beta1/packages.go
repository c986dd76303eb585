package v1beta1

// PackageBundleUpToDateCondition is true if the active bundle exists and its series has no newer
// one. It is absent while spec.packageBundleName is empty.
const (
	PackageBundleUpToDateCondition = "PackageBundleUpToDate"

	PackageBundleUpToDateReason = "UpToDate"
	NewerPackageBundleReason    = "NewerBundleAvailable"
	PackageBundleNotFoundReason = "BundleNotFound"
)
