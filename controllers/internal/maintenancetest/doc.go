// Package maintenancetest tests the scheduler, the runs and the packages together, against a
// management cluster's API server, a workload cluster's, and a kOps state store.
package maintenancetest
